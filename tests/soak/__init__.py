"""A seeded differential tester: designs like users' data, through public calls only."""

from normaleq.cli import main

main()

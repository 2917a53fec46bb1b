"""The digest of the source files from which the kernels are compiled."""

import hashlib
from pathlib import Path


def compute_source_digest() -> str | None:
    """Return the SHA-256 of every module of this package, or None if they cannot be read."""
    digest = hashlib.sha256()
    paths = sorted(Path(__file__).parent.rglob("[!.]*.py"))
    try:
        for path in paths:
            digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    except OSError:
        return None
    return digest.hexdigest() if paths else None


# Computed before any other module of the package is imported. The kernels are imported and
# compiled on first use, and an upgrade or a checkout may have replaced the files by then.
DIGEST_AT_IMPORT = compute_source_digest()

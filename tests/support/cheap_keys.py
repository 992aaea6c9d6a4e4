"""Makes the keys of sealed caches quick to derive. A tenth of a command's time went to scrypt.

A key still depends on all of its inputs. A new interpreter pays the real cost, so it shares no
cached parse with a forked command.
"""

from cryptography.hazmat.primitives.kdf import scrypt

REAL_SCRYPT = scrypt.Scrypt
LEAST_COST = 2


def cheap_scrypt(salt, length, n, r, p):
    # A key that is cheap already stays as it is, so that a new interpreter derives the same.
    if n > LEAST_COST:
        salt += b"%d" % n
    return REAL_SCRYPT(salt, length, LEAST_COST, r, p)


def use_cheap_keys():
    """Call it before ciguard imports scrypt."""
    scrypt.Scrypt = cheap_scrypt

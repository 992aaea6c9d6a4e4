"""Encrypts a cache with the values that went into it, since CI may show it to strangers.

Only a run that has all those values can open it, and for no other run would it be right.
"""

import json
import os
from collections.abc import Mapping, Set
from functools import cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

# As a name, this stands for all the variables that `dbt_metadata_envs` holds.
METADATA_VARIABLES = "DBT_ENV_CUSTOM_ENV_"
_FORMAT = b"ciguard sealed 1\n"


class Seal:
    def __init__(self, set_up: str, environment: Mapping[str, str], cost: int = 2**15) -> None:
        """`cost` is scrypt's, and makes each guess at the values slow."""
        self._set_up = set_up
        self._environment = environment
        self._cost = cost

    def close(self, content: bytes, variables: Set[str], public: Set[str] = frozenset()) -> bytes:
        """Seal with these variables. Only the names in `public` are written in the clear.

        A name can be made from another variable's value, so the others lie in an inner layer.
        """
        if variables - public:
            content = self._layer(content, sorted(variables - public))
        return self._layer(content, sorted(variables & public))

    def open(self, sealed: bytes) -> tuple[bytes, list[str]] | None:
        """Give the content and its variables' names, or None for damage or any other value."""
        if not sealed.startswith(_FORMAT):
            return None
        content, variables = sealed, []
        try:
            while content.startswith(_FORMAT):
                header, _, encrypted = content.removeprefix(_FORMAT).partition(b"\n")
                salt, names = json.loads(header)
                content = self._cipher(salt, names).decrypt(bytes.fromhex(salt), encrypted, None)
                variables += names
        except (InvalidTag, ValueError, TypeError):
            return None
        return content, variables

    def _layer(self, content: bytes, names: list[str]) -> bytes:
        # Each salt makes a key that is used once, so it can be the nonce too.
        salt = os.urandom(12).hex()
        encrypted = self._cipher(salt, names).encrypt(bytes.fromhex(salt), content, None)
        return _FORMAT + json.dumps([salt, names]).encode() + b"\n" + encrypted

    def _cipher(self, salt: str, names: list[str]) -> AESGCM:
        values = {name: self._environment.get(name) for name in names}
        if METADATA_VARIABLES in names:
            for name in sorted(self._environment):
                if name.startswith(METADATA_VARIABLES):
                    values[name] = self._environment[name]
        return AESGCM(_key(salt, ascii((self._set_up, values)), self._cost))


@cache
def _key(salt: str, inputs: str, cost: int) -> bytes:
    """Derive one key from all the inputs, so that none can be guessed alone."""
    return Scrypt(bytes.fromhex(salt), length=32, n=cost, r=8, p=1).derive(inputs.encode())

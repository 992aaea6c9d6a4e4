"""A login that needs a person is seen, although all other output is held back."""

import io
from unittest.mock import Mock

from ciguard.warehouses.gateway import Gateway


def test_only_the_first_connection_shows_what_it_prints(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("token\n"))
    gateway = Gateway(Mock(), Mock(), Mock())
    shown = []
    gateway.progress = Mock(say=shown.append)

    def log_in(_):
        print("Open this link")
        return input("Paste the answer: ")

    assert gateway.connect(None, log_in) == "token"
    gateway.connect(None, lambda _: print("a row from another thread"))
    assert shown == ["Open this link", "Paste the answer: "]

"""The sets of keywords that several readers of statements share."""

from ciguard.sql.tokens import words

# The first words of the statements that start a transaction.
TRANSACTION_STARTS = words("begin start")
# The first words of the statements that start or end a transaction.
TRANSACTION_CONTROL = TRANSACTION_STARTS | words("commit end rollback abort")
# These statements resolve no name, and some of them must be the first of their transaction.
SESSION_CONTROL = TRANSACTION_CONTROL | words("savepoint release set reset")
# When one of these follows `begin`, it starts a transaction and not a block of a script.
TRANSACTION_MODES = words("transaction tran work isolation read deferrable not name")
# These make `create` give an object that ends with its session.
TEMPORARY_MODIFIERS = words("temp temporary volatile")

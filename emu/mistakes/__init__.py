"""Finds the mistakes in users' programs that the emulator itself would forgive.

`libraries` has what each real library allows, and `rule` when a mistake is an error. `buffers` runs in each
rank. `job` watches the ledger, with the help of `order`, `terms` and `windows`.
"""

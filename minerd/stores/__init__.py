"""The tables of the four database files, and all SQL on them.

Each file has a folder. The modules beside those folders serve several files. A function that takes
a `Tx` runs inside somebody else's transaction, on a connection's thread.
"""

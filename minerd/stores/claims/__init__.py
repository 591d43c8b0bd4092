"""The claim ledger's file: claims, and the mirrors of queue items' leases."""

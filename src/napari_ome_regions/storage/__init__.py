"""Addresses, stores, listing and the chunk cache. Storage knows nothing of formats."""

"""Bytes and chunks, and the loop on which they are read. Storage knows nothing of formats."""

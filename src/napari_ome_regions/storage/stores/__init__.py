"""Bytes: drives, servers, buckets and archives."""

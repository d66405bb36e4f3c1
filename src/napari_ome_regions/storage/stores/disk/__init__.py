"""The disk cache: byte ranges of files on servers, kept between runs."""

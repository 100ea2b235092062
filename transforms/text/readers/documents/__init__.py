"""Formats whose text a library extracts: PDF, office files, mail, crawls, XML and archives."""

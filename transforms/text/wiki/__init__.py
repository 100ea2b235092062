"""MediaWiki dumps: pages as prose, with their links."""

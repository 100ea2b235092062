"""Files on disks and in buckets: paths, atomic writes, locks and the local cache."""

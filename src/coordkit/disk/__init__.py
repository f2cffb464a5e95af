"""The write-ahead log and snapshots, over a small file-system seam."""

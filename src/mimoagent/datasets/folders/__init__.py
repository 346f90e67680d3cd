"""Task folders, in the layout that Harbor and DeepSWE share."""

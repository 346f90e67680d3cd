"""What the backends with no daemon share: a store of unpacked images, and directories that `gc` clears."""

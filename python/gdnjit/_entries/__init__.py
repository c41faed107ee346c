"""The entries on one device, written once for both modes."""

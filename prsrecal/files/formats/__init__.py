"""Open each supported file format or tool layout as a `RawTable`."""

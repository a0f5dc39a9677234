"""What the chip computes, predicted from the very file, options and frames that TIDL gets."""

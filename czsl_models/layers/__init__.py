"""The trainable parts that Troika, DFSP and CAMS share."""

"""Line-buffered layers: images stream through them row by row, so no tensor is ever held whole."""

"""What the server and the workers share: the maths, the data, the settings and the wire format."""

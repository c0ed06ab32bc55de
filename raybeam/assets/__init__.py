"""What a run takes from outside, known by its hash: plug-ins, encoders and word vectors."""

"""`add-mel`: puts a mel front end, torchaudio's or a preset's, before a graph that takes features."""

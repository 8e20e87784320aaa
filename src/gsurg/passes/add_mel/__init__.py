"""`add-mel`: puts a mel front end, torchaudio's or Whisper's, before a graph that takes features."""

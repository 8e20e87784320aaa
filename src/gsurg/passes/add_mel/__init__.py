"""Puts a mel front end before a graph that takes features, with torchaudio's definitions or Whisper's."""

"""`strip-istft`: cuts a vocoder before its iSTFT head, and leaves that to the host. See `_shared.istft_head`."""

"""`lower-stft`: turns STFT and DFT into a convolution or a matrix product, which every runtime has."""

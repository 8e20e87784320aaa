// A complex FFT of any size n in O(n log n). Swapping its two arguments gives n times the inverse.

const ffts = new Map();

/** Return a function that transforms (re, im) in place. */
export function fftOfSize(n) {
  if (!ffts.has(n)) ffts.set(n, n & (n - 1) ? bluestein(n) : radix2(n));
  return ffts.get(n);
}

function unitCircle(count, angleAt) {
  const angles = Float64Array.from({ length: count }, (_, k) => angleAt(k));
  return [angles.map(Math.cos), angles.map(Math.sin)];
}

function radix2(n) {
  const [cos, sin] = unitCircle(n >> 1, (k) => (-2 * Math.PI * k) / n);
  const reversed = new Int32Array(n);
  for (let i = 1; i < n; i++) reversed[i] = (reversed[i >> 1] >> 1) | (i & 1 ? n >> 1 : 0);
  return (re, im) => {
    for (let i = 0; i < n; i++) {
      const j = reversed[i], r = re[i], m = im[i];
      if (i < j) (re[i] = re[j]), (im[i] = im[j]), (re[j] = r), (im[j] = m);
    }
    for (let half = 1; half < n; half *= 2) {
      const stride = n / (2 * half);
      for (let start = 0; start < n; start += 2 * half) {
        for (let a = start, b = start + half, k = 0; a < start + half; a++, b++, k += stride) {
          const r = re[b] * cos[k] - im[b] * sin[k], m = re[b] * sin[k] + im[b] * cos[k];
          re[b] = re[a] - r;
          im[b] = im[a] - m;
          re[a] += r;
          im[a] += m;
        }
      }
    }
  };
}

/** Build Bluestein's FFT, which is a convolution with a chirp, done at a power of two. */
function bluestein(n) {
  const size = 2 ** Math.ceil(Math.log2(2 * n - 1));
  const fft = fftOfSize(size);
  const [cos, sin] = unitCircle(n, (k) => (-Math.PI * ((k * k) % (2 * n))) / n);
  const [chirpRe, chirpIm, workRe, workIm] = Array.from({ length: 4 }, () => new Float64Array(size));
  for (let k = 0; k < n; k++) {
    chirpRe[k] = chirpRe[(size - k) % size] = cos[k] / size;
    chirpIm[k] = chirpIm[(size - k) % size] = -sin[k] / size;
  }
  fft(chirpRe, chirpIm);
  return (re, im) => {
    multiply(workRe.fill(0), workIm.fill(0), re, im, cos, sin);
    fft(workRe, workIm);
    multiply(workRe, workIm, workRe, workIm, chirpRe, chirpIm);
    fft(workIm, workRe);
    multiply(re, im, workRe, workIm, cos, sin);
  };
}

function multiply(toRe, toIm, aRe, aIm, bRe, bIm) {
  for (let k = 0; k < bRe.length; k++) {
    const r = aRe[k], m = aIm[k];
    toRe[k] = r * bRe[k] - m * bIm[k];
    toIm[k] = r * bIm[k] + m * bRe[k];
  }
}

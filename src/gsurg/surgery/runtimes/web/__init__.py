"""onnxruntime-web: WebAssembly in Node.js, and WebGPU in headless Chromium.

`setup` finds the programs and fetches the npm package. `runtime` sends each run to `driver.mjs` in Node.js, which
hands it to `engine.mjs`, in its own process or in a page.
"""

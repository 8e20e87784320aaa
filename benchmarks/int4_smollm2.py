"""Next-token KL of SmolLM2-135M after `int4`, beside onnxruntime's own quantizer.

    python tests/support/smollm2.py smollm2.onnx
    python benchmarks/int4_smollm2.py smollm2.onnx OUT_DIR [onnxruntime] [no-data] [calibrated]

All use 4 bits, block 32, symmetric, accuracy level 4. The calibration text is Python's language reference as
`pydoc` has it, and the test text is other prose from the standard library. The truth is eager torch.
"""

import difflib
import heapq
import resource
import subprocess
import sys
import time
import timeit
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from transformers import AutoModelForCausalLM, AutoTokenizer

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH, CALIBRATION_SAMPLES, TEST_SAMPLES = 512, 8, 4


def chunks(tokenizer, texts, count):
    ids = tokenizer(" ".join(" ".join(texts).split()), verbose=False).input_ids
    starts = np.linspace(0, len(ids) - LENGTH, count).astype(int)
    return [torch.tensor([ids[start : start + LENGTH]]) for start in starts]


def feeds(model, ids):
    config = model.config
    past = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    mask = np.where(np.tri(LENGTH, dtype=bool), 0, np.finfo(np.float32).min / 2).astype(np.float32)
    return {
        "inputs_embeds": model.get_input_embeddings()(ids).numpy(),
        "attention_mask": mask[None, None],
        "position_ids": np.arange(LENGTH)[None],
        **{f"past_{kind}_{layer}": past for kind in "kv" for layer in range(config.num_hidden_layers)},
    }


def gsurg(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "gsurg", "apply", *map(str, arguments)], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"took {time.perf_counter() - started:.0f} s; the largest peak so far is {usage.ru_maxrss // 1000} MB"
    )


def make(kind, raw, folder, path):
    if kind == "onnxruntime":
        gsurg(raw, "--pass", "optimize", "-o", folder / "float.onnx")
        source = onnx.load(folder / "float.onnx")
        quantizer = MatMulNBitsQuantizer(source, block_size=32, is_symmetric=True, accuracy_level=4)
        quantizer.process()
        onnx.save(quantizer.model.model, path)
    else:
        inputs = ["--inputs", folder / "calibration"] if kind == "calibrated" else []
        gsurg(raw, "--pass", "optimize", "--pass", "int4", *inputs, "-o", path)


def score(model, path, tests):
    session = onnxruntime.InferenceSession(path)
    figures = []
    for ids in tests:
        truth = model(ids).logits[0].log_softmax(-1)
        found = model.lm_head(torch.from_numpy(session.run(["hidden"], feeds(model, ids))[0]))[0].log_softmax(
            -1
        )
        losses = [torch.nn.functional.nll_loss(each[:-1], ids[0, 1:]) for each in (found, truth)]
        agreement = (truth.argmax(-1) == found.argmax(-1)).float().mean()
        figures.append([(truth.exp() * (truth - found)).sum(-1).mean(), agreement, *losses])
    kl, agreement, loss, float_loss = np.mean(figures, axis=0)
    perplexity = f"perplexity {np.exp(loss):.2f} (float32 {np.exp(float_loss):.2f})"
    print(
        f"{path.stem}: KL {kl:.4f}, top-1 {agreement:.1%}, {perplexity}, {path.stat().st_size / 1e6:.1f} MB"
    )


def prepare(folder):
    """Writes the calibration samples, and returns the torch model and the test text."""
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    model = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32).requires_grad_(False)
    (folder / "calibration").mkdir(parents=True, exist_ok=True)
    for number, ids in enumerate(chunks(tokenizer, topics.values(), CALIBRATION_SAMPLES)):
        np.savez(folder / "calibration" / f"{number}.npz", **feeds(model, ids))
    prose = [heapq.__about__, difflib.SequenceMatcher.__doc__, timeit.__doc__]
    return model, chunks(tokenizer, prose, TEST_SAMPLES)


def main(raw, folder, *kinds):
    model, tests = prepare(Path(folder))
    for kind in kinds or ("onnxruntime", "no-data", "calibrated"):
        path = Path(folder) / f"{kind}.onnx"
        make(kind, raw, Path(folder), path)
        score(model, path, tests)


if __name__ == "__main__":
    main(*sys.argv[1:])

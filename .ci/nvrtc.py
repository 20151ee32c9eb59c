"""Compiles each CUDA source beside the tests' records with NVRTC, which needs no GPU."""

import ctypes
import os
import re
import sys
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

CUDA = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13"
CRATE = Path(__file__).parent.parent / "crates" / "burn-scan" / "src"
# CubeCL's options on an H100.
OPTIONS = ["--gpu-architecture=sm_90a", f"--include-path={CUDA}/include", f"--include-path={CUDA}/include/cccl"]

ctypes.CDLL(str(next(CUDA.glob("lib/libnvrtc-builtins.so*"))))
NVRTC = ctypes.CDLL(str(next(CUDA.glob("lib/libnvrtc.so*"))))


def errors(source: Path) -> str | None:
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    NVRTC.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None)
    options = (ctypes.c_char_p * len(OPTIONS))(*map(str.encode, OPTIONS))
    status = NVRTC.nvrtcCompileProgram(program, len(options), options)
    NVRTC.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    NVRTC.nvrtcGetProgramLog(program, log)
    NVRTC.nvrtcDestroyProgram(ctypes.byref(program))
    return f"{source}: NVRTC's status is {status}\n{log.value.decode()}" if status else None


def main() -> None:
    sources = sorted(Path(os.environ["BURN_SCAN_RECORDS"]).parent.glob("*.cu"))
    text = "".join(file.read_text() for file in CRATE.rglob("*.rs") if "tests" not in file.relative_to(CRATE).parts)
    kernels = {name.replace("_", "") for name in re.findall(r"#\[cube\(launch.*?\bfn (\w+)", text, re.DOTALL)}
    # This one marks fresh memory in the tests, and belongs to no call.
    kernels.remove("markfresh")
    if missing := kernels - {source.name.split("-")[0].lower() for source in sources}:
        sys.exit(f"no test launches {sorted(missing)}")
    with ProcessPoolExecutor() as pool:
        failures = list(filter(None, pool.map(errors, sources)))
    print(*failures, f"{len(sources) - len(failures)} of {len(sources)} variants of {len(kernels)} kernels compile", sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()

"""Writes tests/fixtures/cute.json: CuTe's fragment layouts, and what its PTX wrappers compile to.

Needs nvcc and `pip install nvidia-cutlass`.
"""

import importlib.metadata
import json
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(TESTS / "emu"))

from wrappers import compile_wrappers  # noqa: E402

# Each layout maps (lane, element of the lane's registers) to a place.
PRINT_LAYOUTS = r"""
#include <cute/tensor.hpp>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
using namespace cute;

template <typename Layout>
void show(const char *instruction, const char *operand, int unit = 1) {
    printf("%s %s", instruction, operand);
    for (int lane = 0; lane < 32; lane++)
        for (int i = 0; i < size<1>(Layout{}); i += unit)
            printf(" %d", int(Layout{}(lane, i)) / unit);
    printf("\n");
}

template <typename Mma>
void show_mma(const char *name) {
    show<typename MMA_Traits<Mma>::ALayout>(name, "a");
    show<typename MMA_Traits<Mma>::BLayout>(name, "b");
    show<typename MMA_Traits<Mma>::CLayout>(name, "c");
}

template <typename Copy>
void show_copy(const char *name) { /* these layouts count bits */
    show<typename Copy_Traits<Copy>::SrcLayout>(name, "source", 16);
    show<typename Copy_Traits<Copy>::DstLayout>(name, "target", 16);
}

int main() {
    show_mma<SM80_16x8x16_F32BF16BF16F32_TN>("mma_m16n8k16_bf16");
    show_mma<SM80_16x8x16_F32F16F16F32_TN>("mma_m16n8k16_fp16");
    show_mma<SM75_16x8x8_F32F16F16F32_TN>("mma_m16n8k8_fp16");
    show_copy<SM75_U32x4_LDSM_N>("ldmatrix_x4");
    show_copy<SM75_U16x8_LDSM_T>("ldmatrix_x4_trans");
}
"""


def read_layouts(include):
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "layouts.cu"), Path(folder, "layouts")
        source.write_text(PRINT_LAYOUTS)
        subprocess.run(["nvcc", "-std=c++17", "-w", include, source, "-o", program], check=True)
        lines = subprocess.run([program], stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    layouts = {}
    for instruction, operand, places in (line.split(maxsplit=2) for line in lines):
        layouts.setdefault(instruction, {})[operand] = places
    return layouts


def main():
    package = importlib.metadata.distribution("nvidia-cutlass")
    include = f"-I{package.locate_file('cutlass_library/source/include')}"
    facts = {
        "source": f"NVIDIA's CUTLASS, nvidia-cutlass {package.version}",
        "layouts": read_layouts(include),
        "wrappers": compile_wrappers("nvcc", "-DWITH_CUTE", "-w", include),
    }
    (TESTS / "fixtures" / "cute.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()

/* A linear layer: its products, and its bias. */
#include "device/cpu/kernels/kernels.h"

static void add_bias(const RowBlock *block) {
    const LinearOp *op = block->op;
    for (int row = block->first; row < block->end; row++)
        add_row(row_of(op->output, row, op->outputs), op->bias, op->outputs);
}

static void sum_bias_gradient(const RowBlock *block) {
    const LinearOp *op = block->op;
    for (int row = block->first; row < block->end; row++)
        add_row(block->sums[0], row_of(op->d_output, row, op->outputs), op->outputs);
}

/* To a linear layer, padding rows are rows like any other. */
static Batch all_rows(const Batch *batch) {
    return (Batch){.tokens = batch->rows, .rows = batch->rows};
}

static void linear(Device *device, const Batch *batch, const LinearOp *op) {
    Product product = {batch->rows,         op->outputs, op->inputs,
                       op->input,           op->weight,  .right_transposed = true,
                       .result = op->output};
    cpu_multiply(device, &product, 1);
    Batch whole = all_rows(batch);
    if (op->bias)
        run_rows(device, &whole, &(RowPass){.block = add_bias, .op = op, .width = op->outputs});
}

static void linear_backward(Device *device, const Batch *batch, const LinearOp *op) {
    Product products[] = {
        {op->outputs, op->inputs, batch->rows, op->d_output, op->input, .left_transposed = true,
         .result = op->d_weight, .adds = op->accumulate},
        {batch->rows, op->inputs, op->outputs, op->d_output, op->weight, .result = op->d_input,
         .adds = op->adds_to_d_input},
    };
    cpu_multiply(device, products, op->d_input ? 2 : 1);
    Batch whole = all_rows(batch);
    if (op->d_bias)
        run_rows(device, &whole,
                 &(RowPass){sum_bias_gradient, op, op->outputs, 1, {op->d_bias}, op->accumulate});
}

void install_linear(Backend *table) {
    table->linear = linear;
    table->linear_backward = linear_backward;
}

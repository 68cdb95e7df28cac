/* Cuts an activation into blocks of rows, and adds up the blocks' column sums in their order. */
#include "device/cpu/kernels/kernels.h"

enum { COLUMNS_PER_TASK = 256 };

typedef struct {
    const Batch *batch;
    const RowPass *pass;
    int blocks;
    float *sums; /* [blocks, sum_count, width] */
} Job;

static void run_block(const void *context, int task, float *scratch) {
    const Job *job = context;
    const RowPass *pass = job->pass;
    RowBlock block = {job->batch, pass->op, task * BLOCK_ROWS,
                      smaller((task + 1) * BLOCK_ROWS, job->batch->tokens), .draws = (uint16_t *)scratch};
    for (int sum = 0; sum < pass->sum_count; sum++) {
        block.sums[sum] = row_of(job->sums, task * pass->sum_count + sum, pass->width);
        memset(block.sums[sum], 0, sizeof(float) * (size_t)pass->width);
    }
    pass->block(&block);
}

static void total_columns(const void *context, int task, float *scratch) {
    (void)scratch;
    const Job *job = context;
    const RowPass *pass = job->pass;
    int sum = task % pass->sum_count, first = task / pass->sum_count * COLUMNS_PER_TASK;
    int count = smaller(COLUMNS_PER_TASK, pass->width - first);
    if (!pass->totals[sum])
        return;
    float *total = pass->totals[sum] + first;
    if (!pass->accumulate)
        memset(total, 0, sizeof(float) * (size_t)count);
    for (int block = 0; block < job->blocks; block++)
        add_row(total, row_of(job->sums, block * pass->sum_count + sum, pass->width) + first, count);
}

bool run_rows(Device *device, const Batch *batch, const RowPass *pass) {
    Job job = {batch, pass, divide_up(batch->tokens, BLOCK_ROWS), device->shared};
    size_t width = (size_t)pass->width;
    if (!cpu_has_room(device, (size_t)job.blocks * (size_t)pass->sum_count * width, width / 2 + LANES + 1))
        return false;
    cpu_run(device, job.blocks, run_block, &job);
    cpu_run(device, pass->sum_count * divide_up(pass->width, COLUMNS_PER_TASK), total_columns, &job);
    return true;
}

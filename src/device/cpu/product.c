/* Matrix products, by oneDNN.
 *
 * Left to thread a product itself, oneDNN sums in an order that depends on the thread count. So the result is
 * cut into tiles by its shape alone, and each tile is one single-threaded call. */
#include "device/cpu/cpu.h"

#include <dnnl.h>
#include <omp.h>
#include <stdatomic.h>

enum { TILE_EDGE = 768, MAX_PRODUCTS = 2 };

typedef struct {
    const Product *products;
    int row_tiles[MAX_PRODUCTS], column_tiles[MAX_PRODUCTS];
    atomic_int *status;
} Job;

static int tile_start(int size, int tiles, int tile) {
    return tile == tiles ? size : (int)((int64_t)size * tile / tiles) / 16 * 16;
}

static void multiply_tile(const void *context, int task, float *scratch) {
    (void)scratch;
    const Job *job = context;
    int which = 0;
    for (; task >= job->row_tiles[which] * job->column_tiles[which]; which++)
        task -= job->row_tiles[which] * job->column_tiles[which];
    const Product *product = &job->products[which];
    int row_tiles = job->row_tiles[which], column_tiles = job->column_tiles[which];
    int64_t row = tile_start(product->rows, row_tiles, task / column_tiles);
    int64_t column = tile_start(product->columns, column_tiles, task % column_tiles);
    int64_t rows = tile_start(product->rows, row_tiles, task / column_tiles + 1) - row;
    int64_t columns = tile_start(product->columns, column_tiles, task % column_tiles + 1) - column;
    bool left = product->left_transposed, right = product->right_transposed;
    dnnl_status_t status =
        dnnl_sgemm(left ? 'T' : 'N', right ? 'T' : 'N', rows, columns, product->depth, 1,
                   product->left + (left ? row : row * product->depth), left ? product->rows : product->depth,
                   product->right + (right ? column * product->depth : column),
                   right ? product->depth : product->columns, product->adds ? 1 : 0,
                   product->result + row * product->columns + column, product->columns);
    if (status != dnnl_success)
        atomic_store(job->status, (int)status);
}

void cpu_multiply(Device *device, const Product *products, int count) {
    atomic_int status = dnnl_success;
    Job job = {.products = products, .status = &status};
    int tasks = 0;
    for (int i = 0; i < count; i++) {
        job.row_tiles[i] = divide_up(products[i].rows, TILE_EDGE);
        job.column_tiles[i] = divide_up(products[i].columns, TILE_EDGE);
        tasks += job.row_tiles[i] * job.column_tiles[i];
    }
    omp_set_num_threads(1); /* a setting of this thread, which oneDNN reads */
    cpu_run(device, tasks, multiply_tile, &job);
    if (status != dnnl_success)
        fail(&device->error, "a matrix product failed (oneDNN status %d). Is the machine out of memory?",
             status);
}

#include "run/infer/input_scan.h"

#include "base/machine.h"
#include "base/pool.h"
#include "data/source.h"

/* Rows are read a block at a time; large ones, which may be pictures to decode, by several threads. */
enum { BLOCK_ELEMENTS = 1 << 21, MOST_BLOCK_ROWS = 1024, LARGE_ROW = 1024, MOST_THREADS = 16 };

typedef struct {
    Job job;
    const InputScan *scan;
    int64_t first_row, rows; /* of the block */
    int index, count;        /* it takes every count-th row */
    void *scratch, *sample;
} Reader;

ScannedInput *scan_input(InputScan *scan, int input, bool is_raw)
{
    vec_each (ScannedInput *, known, scan->inputs)
        if ((*known)->input == input && (*known)->is_raw == is_raw)
            return *known;
    ScannedInput *scanned = arena_new(scan->arena, ScannedInput, 1);
    *scanned = (ScannedInput){
        input, is_raw, .elements = shape_elements(dataset_spec(scan->dataset)->inputs.items[input].shape)};
    vec_push(scan->arena, &scan->inputs, scanned);
    return scanned;
}

static Scalars read_sample(const Reader *reader, const ScannedInput *scanned, int64_t row)
{
    const Dataset *dataset = reader->scan->dataset;
    if (scanned->is_raw)
        return dataset_read_filled(dataset, scanned->input, row, reader->scratch);
    dataset_read(dataset, scanned->input, row, NULL, reader->scratch, reader->sample);
    return (Scalars){dataset_spec(dataset)->inputs.items[scanned->input].classes ? SCALAR_I32 : SCALAR_F32,
                     reader->sample};
}

static void read_share(void *context)
{
    const Reader *reader = context;
    for (int64_t k = reader->index; k < reader->rows; k += reader->count)
        vec_each (ScannedInput *, scanned, reader->scan->inputs)
            scalars_to_doubles(read_sample(reader, *scanned, reader->first_row + k), 0, (*scanned)->elements,
                               (*scanned)->block + k * (*scanned)->elements);
}

/* Without threads, the caller's does all the work. */
static void read_block(Reader *readers, int count, int64_t first_row, int64_t rows)
{
    Error ignored;
    Pool *pool = count > 1 ? pool_start("scan", count, &ignored) : NULL;
    for (Reader *reader = readers; reader < readers + count; reader++) {
        reader->first_row = first_row;
        reader->rows = rows;
        reader->job = (Job){read_share, .context = reader};
        if (pool)
            pool_submit(pool, &reader->job);
        else
            read_share(reader);
    }
    pool_stop(pool);
}

bool scan_rows(InputScan *scan, void (*visit)(void *context, int64_t row), void *context, Error *error)
{
    int64_t elements = 0, rows = dataset_rows(scan->dataset);
    vec_each (ScannedInput *, scanned, scan->inputs)
        elements += (*scanned)->elements;
    if (!elements)
        return true;
    Arena arena = {0};
    int64_t block_rows = min_i64(divide_up(BLOCK_ELEMENTS, elements), min_i64(rows, MOST_BLOCK_ROWS));
    int threads = elements < LARGE_ROW ? 1 : scan->threads ? scan->threads : machine_cores(&arena).usable;
    threads = (int)min_i64(threads, min_i64(block_rows, MOST_THREADS));
    vec_each (ScannedInput *, scanned, scan->inputs)
        (*scanned)->block = arena_new(&arena, double, block_rows *(*scanned)->elements);
    Reader *readers = arena_new(&arena, Reader, threads);
    for (int k = 0; k < threads; k++)
        readers[k] = (Reader){.scan = scan,
                              .index = k,
                              .count = threads,
                              .scratch = arena_allocate(&arena, 1, dataset_scratch_size(scan->dataset)),
                              .sample = arena_new(&arena, float, elements)};
    for (int64_t first = 0; first < rows; first += block_rows) {
        int64_t count = min_i64(block_rows, rows - first);
        read_block(readers, threads, first, count);
        for (int64_t k = 0; k < count; k++) {
            vec_each (ScannedInput *, scanned, scan->inputs)
                (*scanned)->row = (*scanned)->block + k * (*scanned)->elements;
            visit(context, first + k);
        }
    }
    arena_free(&arena);
    return dataset_check_reads(scan->dataset, error);
}

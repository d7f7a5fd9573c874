/* GEMMs: by cuBLASLt, or by the tiled kernel where that is missing or has no algorithm.
 *
 * cuBLASLt is column-major, so it sees each of our matrices transposed, and is asked for cᵀ = bᵀ · aᵀ. */
#include <cublasLt.h>
#include <stdlib.h>

#include "base/common.h"
#include "devices/cuda/context.h"
#include "devices/cuda/tiles.h"

/* The choice of algorithm depends on the workspace's size, so that is the same on every GPU. */
enum { WORKSPACE_BYTES = 32 << 20 };

const char driver_gemm_method[] = "cublaslt";

/* clang-format off */
#define BLAS_FUNCTIONS(X) \
    X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusString) \
    X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescSetAttribute) X(cublasLtMatmulDescDestroy) \
    X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutSetAttribute) X(cublasLtMatrixLayoutDestroy) \
    X(cublasLtMatmulPreferenceCreate) X(cublasLtMatmulPreferenceSetAttribute) \
    X(cublasLtMatmulPreferenceDestroy) X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmul)
/* clang-format on */

static struct {
    BLAS_FUNCTIONS(FUNCTION_FIELD)
} blas;
static bool is_loaded;

struct Blas {
    cublasLtHandle_t handle;
    CUdeviceptr workspace; /* one is enough, since GEMMs share one stream */
};

enum { A, B, C };

/* What Gemm.cache points to. */
typedef struct {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[3];
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulAlgo_t algorithm;
    bool has_algorithm;
} GemmAlgorithm;

static bool check(cublasStatus_t status, const char *call, DfrunError *error)
{
    return status == CUBLAS_STATUS_SUCCESS ||
           gpu_fail(error, "%s failed (%s); %sDFRUN_CUBLAS=0 does without cuBLASLt", call,
                    blas.cublasLtGetStatusString(status),
                    status == CUBLAS_STATUS_ALLOC_FAILED ? "free some of the GPU's memory, or " : "");
}
#define BLAS_CALL(error, function, ...) check(blas.function(__VA_ARGS__), #function, error)
/* Each attribute has one type, which the library knows only by its size. */
#define SET(error, Kind, descriptor, attribute, Type, value)                                                 \
    BLAS_CALL(error, cublasLt##Kind##SetAttribute, descriptor, attribute, &(Type){value}, sizeof(Type))

/* The functions used here are the same in both versions. */
static void load_once(void)
{
    static const char *const names[] = {"libcublasLt.so.13", "libcublasLt.so.12", NULL};
    static const char *const symbols[] = {BLAS_FUNCTIONS(FUNCTION_SYMBOL) NULL};
    is_loaded = !environment_is("DFRUN_CUBLAS", "0") && library_bind(library_find(names), symbols, &blas);
}

bool blas_open(DfrunDevice *device, DfrunError *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (!is_loaded)
        return true;
    device->blas = calloc(1, sizeof *device->blas);
    if (!device->blas)
        return gpu_fail(error, "out of host memory");
    return BLAS_CALL(error, cublasLtCreate, &device->blas->handle) &&
           CUDA_CALL(error, cuMemAlloc, &device->blas->workspace, WORKSPACE_BYTES);
}

void blas_close(DfrunDevice *device)
{
    if (device->blas && device->blas->handle)
        blas.cublasLtDestroy(device->blas->handle);
    if (device->blas && device->blas->workspace)
        cuda.cuMemFree(device->blas->workspace);
    free(device->blas);
}

/* `rows` and `columns` are as the GEMM uses them. Those of the stored matrix reach cuBLASLt swapped. */
static bool describe_matrix(cublasLtMatrixLayout_t *layout, MatrixLayout matrix, int64_t rows,
                            int64_t columns, int64_t batch, DfrunError *error)
{
    return BLAS_CALL(error, cublasLtMatrixLayoutCreate, layout, CUDA_R_32F,
                     (uint64_t)(matrix.is_transposed ? rows : columns),
                     (uint64_t)(matrix.is_transposed ? columns : rows), matrix.pitch) &&
           SET(error, MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, (int32_t)batch) &&
           SET(error, MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
               batch > 1 ? matrix.stride : 0);
}

static bool describe_gemm(GemmAlgorithm *choice, const Gemm *gemm, bool allows_tf32, DfrunError *error)
{
    int64_t rows = gemm->rows, columns = gemm->columns, depth = gemm->depth, batch = gemm->batch;
    cublasComputeType_t arithmetic = CUBLAS_COMPUTE_32F;
    if (gemm->allows_bf16)
        arithmetic = CUBLAS_COMPUTE_32F_FAST_16BF;
    else if (allows_tf32)
        arithmetic = CUBLAS_COMPUTE_32F_FAST_TF32;
    return BLAS_CALL(error, cublasLtMatmulDescCreate, &choice->operation, arithmetic, CUDA_R_32F) &&
           SET(error, MatmulDesc, choice->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
               gemm->b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           SET(error, MatmulDesc, choice->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
               gemm->a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           describe_matrix(&choice->layouts[A], gemm->a, rows, depth, batch, error) &&
           describe_matrix(&choice->layouts[B], gemm->b, depth, columns, batch, error) &&
           describe_matrix(&choice->layouts[C], gemm->c, rows, columns, batch, error);
}

/* The alignment in bytes that every row of every matrix has. The cap keeps the choice the same wherever a
 * whole tensor lies. */
static uint32_t alignment_of(DfrunRegion region, MatrixLayout matrix, int64_t batch)
{
    uint64_t strides = (uint64_t)(matrix.pitch | (batch > 1 ? matrix.stride : 0)) * sizeof(float);
    uint64_t bits = address_of(region) | strides | VECTOR_BYTES;
    return (uint32_t)(bits & -bits); /* the lowest bit that is set */
}

/* Split-K may only reduce from the workspace, by a second kernel, which adds in a fixed order. */
static bool describe_preference(GemmAlgorithm *choice, const Gemm *gemm, const DfrunRegion operands[3],
                                DfrunError *error)
{
    uint32_t of_c = alignment_of(operands[C], gemm->c, gemm->batch);
    const struct {
        cublasLtMatmulPreferenceAttributes_t attribute;
        uint32_t value;
    } limits[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(operands[B], gemm->b, gemm->batch)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(operands[A], gemm->a, gemm->batch)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, of_c},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, of_c},
    };
    bool ok = BLAS_CALL(error, cublasLtMatmulPreferenceCreate, &choice->preference) &&
              SET(error, MatmulPreference, choice->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                  uint64_t, WORKSPACE_BYTES);
    for (int k = 0; ok && k < COUNT_OF(limits); k++)
        ok = SET(error, MatmulPreference, choice->preference, limits[k].attribute, uint32_t, limits[k].value);
    return ok;
}

/* By the library's heuristic, and never by timing, so that every run chooses alike. */
static bool choose_algorithm(DfrunDevice *device, Gemm *gemm, const DfrunRegion operands[3],
                             DfrunError *error)
{
    GemmAlgorithm *choice = calloc(1, sizeof *choice);
    gemm->cache = choice;
    if (!choice)
        return gpu_fail(error, "out of host memory");
    if (max_i64(max_i64(gemm->rows, gemm->columns), max_i64(gemm->depth, gemm->batch)) > INT32_MAX)
        return true; /* left to the tiled kernel */
    if (!describe_gemm(choice, gemm, device->allows_tf32, error) ||
        !describe_preference(choice, gemm, operands, error))
        return false;
    cublasLtMatmulHeuristicResult_t best = {0};
    int count = 0;
    cublasStatus_t status = blas.cublasLtMatmulAlgoGetHeuristic(
        device->blas->handle, choice->operation, choice->layouts[B], choice->layouts[A], choice->layouts[C],
        choice->layouts[C], choice->preference, 1, &best, &count);
    choice->algorithm = best.algo;
    choice->has_algorithm = status == CUBLAS_STATUS_SUCCESS && count && best.state == CUBLAS_STATUS_SUCCESS;
    return status == CUBLAS_STATUS_NOT_SUPPORTED || check(status, "cublasLtMatmulAlgoGetHeuristic", error);
}

static TileMatrix tile_matrix(MatrixLayout matrix, int64_t lines, bool stores_lines_as_rows)
{
    return (TileMatrix){lines, matrix.stride, stores_lines_as_rows ? matrix.pitch : 1,
                        stores_lines_as_rows ? 1 : matrix.pitch};
}

static bool launch_tiled_gemm(DfrunDevice *device, const Gemm *gemm, const DfrunRegion operands[3],
                              DfrunError *error)
{
    TileJob job = {.a = tile_matrix(gemm->a, gemm->rows, !gemm->a.is_transposed),
                   .b = tile_matrix(gemm->b, gemm->columns, gemm->b.is_transposed),
                   .depth = gemm->depth,
                   .tiles = gemm->batch * divide_up(gemm->rows, TILE) * divide_up(gemm->columns, TILE),
                   .c_pitch = gemm->c.pitch,
                   .c_stride = gemm->c.stride,
                   .accumulates = gemm->accumulates,
                   .alpha = gemm->alpha};
    Launch launch = {.groups = min_i64(job.tiles, INT32_MAX),
                     .job = &job,
                     .job_size = sizeof job,
                     .operand_count = MAX_OPERANDS};
    const DfrunRegion regions[MAX_OPERANDS] = {operands[A], operands[B], operands[C]};
    return kernels_launch(device, device->tiled_gemm, "kernel_tiled_gemm", &launch, regions, error);
}

bool driver_gemm(DfrunDevice *device, Gemm *gemm, const DfrunRegion operands[3], DfrunError *error)
{
    if (device->blas && !gemm->cache && !choose_algorithm(device, gemm, operands, error))
        return false;
    GemmAlgorithm *choice = gemm->cache;
    if (device->blas && choice->has_algorithm) {
        float beta = gemm->accumulates ? 1 : 0;
        void *c = as_pointer(address_of(operands[C]));
        cublasStatus_t status = blas.cublasLtMatmul(
            device->blas->handle, choice->operation, &gemm->alpha, as_pointer(address_of(operands[B])),
            choice->layouts[B], as_pointer(address_of(operands[A])), choice->layouts[A], &beta, c,
            choice->layouts[C], c, choice->layouts[C], &choice->algorithm,
            as_pointer(device->blas->workspace), WORKSPACE_BYTES, device->compute);
        if (status != CUBLAS_STATUS_NOT_SUPPORTED)
            return check(status, "cublasLtMatmul", error);
        choice->has_algorithm = false;
    }
    return launch_tiled_gemm(device, gemm, operands, error);
}

void driver_release_gemm(DfrunDevice *device, Gemm *gemm)
{
    (void)device;
    GemmAlgorithm *choice = gemm->cache;
    if (!choice)
        return;
    if (choice->operation)
        blas.cublasLtMatmulDescDestroy(choice->operation);
    for (int k = A; k <= C && choice->layouts[k]; k++)
        blas.cublasLtMatrixLayoutDestroy(choice->layouts[k]);
    if (choice->preference)
        blas.cublasLtMatmulPreferenceDestroy(choice->preference);
    free(choice);
}

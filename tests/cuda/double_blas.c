/* The test double's cuBLASLt: D = alpha · op(A) · op(B) + beta · C, all column-major. It has no algorithm for
 * a depth of 1, so that the plugin's tiled fallback runs too. */
#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/double.h"

/* Every descriptor is a table of attributes, indexed by their names. */
enum { ATTRIBUTES = 16, COMPUTE_TYPE = 0 };
#define VALUE(descriptor, name) (((int64_t *)(descriptor))[name])
#define LAYOUT(layout, name) VALUE(layout, CUBLASLT_MATRIX_LAYOUT_##name)

static cublasStatus_t set(void *descriptor, int name, const void *value, size_t size, bool is_wide)
{
    REQUIRE(name < ATTRIBUTES && size == (is_wide ? sizeof(int64_t) : sizeof(int32_t)));
    VALUE(descriptor, name) = is_wide ? *(const int64_t *)value : *(const int32_t *)value;
    return CUBLAS_STATUS_SUCCESS;
}

#define DESTROY(function, Type)                                                                              \
    cublasStatus_t function(Type descriptor)                                                                 \
    {                                                                                                        \
        free(descriptor);                                                                                    \
        return CUBLAS_STATUS_SUCCESS;                                                                        \
    }
DESTROY(cublasLtMatmulDescDestroy, cublasLtMatmulDesc_t)
DESTROY(cublasLtMatrixLayoutDestroy, cublasLtMatrixLayout_t)
DESTROY(cublasLtMatmulPreferenceDestroy, cublasLtMatmulPreference_t)

/* A handle belongs to the context that was current when it was made. */
cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    *handle = (cublasLtHandle_t)double_current();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    REQUIRE((CUcontext)handle == double_current());
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return status ? "failure" : "success";
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation, cublasComputeType_t compute,
                                        cudaDataType_t scale)
{
    REQUIRE(scale == CUDA_R_32F);
    *operation = double_allocate(sizeof **operation + ATTRIBUTES * sizeof(int64_t));
    VALUE(*operation, COMPUTE_TYPE) = compute;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name, const void *value,
                                              size_t size)
{
    return set(operation, name, value, size, false);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t pitch)
{
    REQUIRE(type == CUDA_R_32F && rows && columns && pitch >= (int64_t)rows);
    *layout = double_allocate(sizeof **layout + ATTRIBUTES * sizeof(int64_t));
    LAYOUT(*layout, ROWS) = (int64_t)rows;
    LAYOUT(*layout, COLS) = (int64_t)columns;
    LAYOUT(*layout, LD) = pitch;
    LAYOUT(*layout, BATCH_COUNT) = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t name, const void *value,
                                                size_t size)
{
    return set(layout, name, value, size, name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference)
{
    *preference = double_allocate(sizeof **preference + ATTRIBUTES * sizeof(int64_t));
    VALUE(*preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) = CUBLASLT_REDUCTION_SCHEME_MASK;
    for (int k = 0; k < 4; k++)
        VALUE(*preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + k) = 256;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size)
{
    return set(preference, name, value, size, name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}

/* As the GEMM uses it. */
typedef struct {
    float *start;
    int64_t rows, columns, row_stride, column_stride, batch, stride;
} Matrix;

static Matrix matrix_of(const void *start, cublasLtMatrixLayout_t layout, int64_t operation)
{
    int64_t rows = LAYOUT(layout, ROWS), columns = LAYOUT(layout, COLS), pitch = LAYOUT(layout, LD);
    int64_t batch = LAYOUT(layout, BATCH_COUNT), stride = LAYOUT(layout, STRIDED_BATCH_OFFSET);
    return operation == CUBLAS_OP_T ? (Matrix){(float *)start, columns, rows, pitch, 1, batch, stride}
                                    : (Matrix){(float *)start, rows, columns, 1, pitch, batch, stride};
}

static float *element(const Matrix *matrix, int64_t index, int64_t row, int64_t column)
{
    return matrix->start + index * matrix->stride + row * matrix->row_stride + column * matrix->column_stride;
}

/* The algorithm that it gives needs all the alignment and workspace that it was promised. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int room,
                                              cublasLtMatmulHeuristicResult_t results[], int *count)
{
    REQUIRE((CUcontext)handle == double_current() && room > 0 && b && c == d);
    REQUIRE(
        !(VALUE(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) & CUBLASLT_REDUCTION_SCHEME_INPLACE));
    *results = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS};
    for (int k = 0; k < 4; k++)
        results->algo.data[k] = (uint64_t)VALUE(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + k);
    results->algo.data[4] = (uint64_t)VALUE(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
    *count = matrix_of(NULL, a, VALUE(operation, CUBLASLT_MATMUL_DESC_TRANSA)).columns > 1;
    return *count ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

typedef struct {
    Matrix a, b, c;
    float alpha, beta;
    uint32_t kept_bits; /* TF32 has 10 of a float's 23 fraction bits */
} Gemm;

static double truncated(const float *value, uint32_t kept_bits)
{
    union {
        float number;
        uint32_t bits;
    } cut = {*value};
    cut.bits &= kept_bits;
    return cut.number;
}

static void multiply(void *arguments)
{
    const Gemm *job = arguments;
    for (int64_t k = 0; k < job->c.batch * job->c.columns * job->c.rows; k++) {
        int64_t row = k % job->c.rows, column = k / job->c.rows % job->c.columns;
        int64_t index = k / job->c.rows / job->c.columns;
        double sum = 0;
        for (int64_t term = 0; term < job->a.columns; term++)
            sum += truncated(element(&job->a, index, row, term), job->kept_bits) *
                   truncated(element(&job->b, index, term, column), job->kept_bits);
        float *result = element(&job->c, index, row, column);
        *result = job->alpha * (float)sum + (job->beta == 0 ? 0 : job->beta * *result);
    }
}

static bool is_valid_operand(const Matrix *matrix, uint64_t alignment)
{
    const float *last = element(matrix, matrix->batch - 1, matrix->rows - 1, matrix->columns - 1);
    return double_is_on_device(matrix->start, (size_t)(last + 1 - matrix->start) * sizeof(float)) &&
           ((uintptr_t)matrix->start | (uint64_t)matrix->stride * sizeof(float)) % alignment == 0;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_bytes,
                              cudaStream_t stream)
{
    Gemm job = {matrix_of(a, a_layout, VALUE(operation, CUBLASLT_MATMUL_DESC_TRANSA)),
                matrix_of(b, b_layout, VALUE(operation, CUBLASLT_MATMUL_DESC_TRANSB)),
                matrix_of(c, c_layout, CUBLAS_OP_N),
                *(const float *)alpha,
                *(const float *)beta,
                VALUE(operation, COMPUTE_TYPE) == CUBLAS_COMPUTE_32F ? ~0U : ~0U << 13};
    REQUIRE((CUcontext)handle == double_current() && c == d && c_layout == d_layout);
    REQUIRE(job.a.rows == job.c.rows && job.a.columns == job.b.rows && job.b.columns == job.c.columns);
    REQUIRE(job.a.batch == job.c.batch && job.b.batch == job.c.batch);
    REQUIRE(is_valid_operand(&job.a, algorithm->data[0]) && is_valid_operand(&job.b, algorithm->data[1]));
    REQUIRE(is_valid_operand(&job.c, algorithm->data[2]) && is_valid_operand(&job.c, algorithm->data[3]));
    REQUIRE((uintptr_t)workspace % 256 == 0 && workspace_bytes >= algorithm->data[4]);
    REQUIRE(double_is_on_device(workspace, workspace_bytes));
    double_queue(stream, multiply, &job, sizeof job);
    return CUBLAS_STATUS_SUCCESS;
}

/* Two targets on the JSON files that come with published weights. */
#include "base/file.h"
#include "formats/adapter.h"
#include "formats/weights_files.h"
#include "tests/fuzz/targets.h"

static void put_shard(Arena *arena, const char *file, const char *tensor)
{
    Error error;
    const char *path = path_join(arena, target_folder, file);
    REQUIRE(path_exists(path) ||
                safetensors_write(path, &(NamedTensor){tensor, SHAPE(1), (float[]){1}}, 1, NULL, &error),
            &error);
}

bool fuzz_shard_index(Input input)
{
    Arena arena = {0};
    Error error = {0};
    put_shard(&arena, "1.safetensors", "a");
    put_shard(&arena, "2.safetensors", "b");
    put_shard(&arena, "3.safetensors", "a");
    put_file(&arena, SHARD_INDEX_NAME, input);
    const char *path;
    Safetensors *file = weights_file_open(&arena, target_folder, &path, &error);
    for (int k = 0; file && k < safetensors_count(file); k++) {
        const StoredTensor *tensor = safetensors_tensor(file, k);
        REQUIRE(safetensors_find(file, tensor->name) == tensor && stored_scan(tensor, NULL) == NONE, NULL);
    }
    safetensors_close(file);
    arena_free(&arena);
    return verdict(file != NULL, &error);
}

bool fuzz_adapter_config(Input input)
{
    Arena arena = {0};
    Error error = {0};
    Lora lora = {0};
    Json *config = adapter_config_read(put_file(&arena, ADAPTER_CONFIG_NAME, input), &lora, &error);
    bool ok = config != NULL;
    json_free(config);
    REQUIRE(!ok || (lora.rank > 0 && lora.alpha > 0), NULL);
    arena_free(&arena);
    return verdict(ok, &error);
}

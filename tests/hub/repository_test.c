#include "hub/repository.h"

#include <criterion/criterion.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "hub/settings.h"
#include "tests/hub/mock_hub.h"
#include "tests/support/scratch.h"

#define CACHE "home/hub/models--owner--model/"

static Error error;
static Label last_warning;
static int64_t last_progress;

static void keep_warning(void *context, NoteLevel level, const char *text)
{
    (void)context;
    if (level == NOTE_WARNING)
        last_warning = label_printf("%s", text);
}

static void keep_progress(void *context, const char *what, int64_t done, int64_t total)
{
    (void)context;
    cr_assert_leq(done, total);
    last_progress = what ? done : last_progress;
}

static Repository *open_model(const char *source, const char *revision)
{
    static const Notes notes = {keep_warning, NULL, keep_progress};
    return repository_open(test_arena(), source, revision, &notes, &error);
}

/* NULL on failure. */
static const char *fetch(const char *revision, const char *name)
{
    const Repository *repository = open_model("owner/model", revision);
    const char *text;
    if (!repository || !repository_read(repository, name, &text, &error))
        return NULL;
    return text ? text : "(absent)";
}

static void assert_fetches(const char *revision, const char *name, const char *expected)
{
    const char *text = fetch(revision, name);
    cr_assert(text, "%s", error.message);
    cr_assert(!strcmp(text, expected), "%s is '%.40s'", name, text);
}

static void assert_fetches_weights(void)
{
    assert_fetches(NULL, "model.safetensors", mock_file(FIRST_COMMIT, "model.safetensors"));
}

Test(repository, downloads_into_the_layout_of_the_hubs_own_cache)
{
    mock_hub_start();
    assert_fetches(NULL, "config.json", "{\"first\": 1}");
    assert_fetches(NULL, "1_Pooling/a b.json", "{}");
    assert_fetches(NULL, "vocab.txt", "(absent)");
    assert_fetches_weights();
    cr_assert_eq(last_progress, LARGE_FILE_SIZE);
    cr_assert_str_eq(read_whole(scratch_path(CACHE "refs/main"), NULL), FIRST_COMMIT);
    cr_assert(path_exists(scratch_path(CACHE ".no_exist/" FIRST_COMMIT "/vocab.txt")));
    char target[128] = "";
    cr_assert_gt(readlink(scratch_path(CACHE "snapshots/" FIRST_COMMIT "/1_Pooling/a b.json"), target, 127),
                 0);
    /* printf '{}' | git hash-object --stdin */
    cr_assert_str_eq(target, "../../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b");
}

Test(repository, a_commit_that_is_cached_needs_no_request_when_the_hub_has_moved_on)
{
    MockHub *hub = mock_hub_start();
    assert_fetches(NULL, "config.json", "{\"first\": 1}");
    assert_fetches(NULL, "vocab.txt", "(absent)");
    assert_fetches_weights();
    hub->main = SECOND_COMMIT;
    assert_fetches(NULL, "config.json", "{\"second\": 2}");
    int downloads = hub->store.requests;
    assert_fetches_weights();
    cr_assert_eq(hub->store.requests, downloads, "both commits share the blob");
    int requests = hub->front.requests;
    assert_fetches(FIRST_COMMIT, "config.json", "{\"first\": 1}");
    assert_fetches(FIRST_COMMIT, "vocab.txt", "(absent)");
    cr_assert_eq(hub->front.requests, requests);
}

Test(repository, the_token_goes_to_the_endpoint_alone)
{
    MockHub *hub = mock_hub_start();
    hub->token = "secret";
    cr_assert_null(fetch(NULL, "config.json"));
    assert_contains(error.message, "set HF_TOKEN");
    scratch_text("home/token", "secret\r\n");
    assert_fetches_weights();
    cr_assert(hub->store.requests > 0 && hub->store.tokens_seen == 0);
    setenv("HF_TOKEN", "wrong-one", true);
    cr_assert_null(fetch(SECOND_COMMIT, "config.json"));
    cr_assert_null(strstr(error.message, "wrong-one"));
}

Test(repository, a_broken_transfer_goes_on_where_it_stopped)
{
    MockHub *hub = mock_hub_start();
    hub->cuts_after = 30000;
    hub->serves_until = 200000;
    cr_assert_null(fetch(NULL, "model.safetensors"));
    assert_contains(error.message, "stopped after 195");
    cr_assert_not(path_exists(scratch_path(CACHE "snapshots/" FIRST_COMMIT "/model.safetensors")));
    hub->serves_until = 0;
    assert_fetches_weights();
    cr_assert_eq(hub->bytes_sent, LARGE_FILE_SIZE);
}

static void leave_a_part(MockHub *hub)
{
    hub->serves_until = 100000;
    cr_assert_null(fetch(NULL, "model.safetensors"));
    hub->serves_until = 0;
}

Test(repository, a_server_without_ranges_can_finish_a_part)
{
    MockHub *hub = mock_hub_start();
    leave_a_part(hub);
    hub->ignores_ranges = true;
    assert_fetches_weights();
    cr_assert_eq(hub->bytes_sent, 100000 + LARGE_FILE_SIZE);
}

Test(repository, a_damaged_part_is_fetched_again)
{
    MockHub *hub = mock_hub_start();
    leave_a_part(hub);
    const char *name = list_folder(test_arena(), scratch_path(CACHE "blobs")).items[0];
    scratch_text(arena_printf(test_arena(), CACHE "blobs/%s", name), "something else");
    assert_fetches_weights();
}

Test(repository, a_file_without_its_checksum_never_enters_the_cache)
{
    MockHub *hub = mock_hub_start();
    hub->damages = true;
    cr_assert_null(fetch(NULL, "model.safetensors"));
    assert_contains(error.message, "arrived damaged");
    cr_assert_null(fetch(NULL, "config.json"));
    assert_contains(error.message, "arrived damaged");
    hub->damages = false;
    hub->checksum = "../../../escaped";
    cr_assert_null(fetch(NULL, "config.json"));
    assert_contains(error.message, "gives no checksum");
    hub->checksum = NULL;
    assert_fetches_weights();
    assert_fetches(NULL, "config.json", "{\"first\": 1}");
}

Test(repository, offline_it_asks_nobody)
{
    MockHub *hub = mock_hub_start();
    assert_fetches(NULL, "config.json", "{\"first\": 1}");
    int requests = hub->front.requests;
    setenv("HF_HUB_OFFLINE", "True", true);
    assert_fetches(NULL, "config.json", "{\"first\": 1}");
    assert_fetches(NULL, "model.safetensors", "(absent)");
    repository_explain_absence(open_model("owner/model", NULL), &error);
    assert_contains(error.detail, "unset HF_HUB_OFFLINE");
    cr_assert_null(open_model("owner/other", NULL));
    assert_contains(error.message, "is not in the cache");
    cr_assert_eq(hub->front.requests, requests);
}

Test(repository, a_silent_hub_is_waited_for_once_and_the_cache_serves)
{
    MockHub *hub = mock_hub_start();
    assert_fetches(NULL, "config.json", "{\"first\": 1}");
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", true);
    hub->is_silent = true;
    int requests = hub->front.requests;
    assert_fetches(NULL, "vocab.txt", "(absent)");
    assert_contains(last_warning.text, "using the cached files of owner/model");
    cr_assert_leq(hub->front.requests, requests + 1);
    cr_assert_not(path_exists(scratch_path(CACHE ".no_exist")));
    cr_assert_null(open_model("owner/other", NULL));
    assert_contains(error.message, "cannot ask http://127.0.0.1");
}

Test(repository, a_hub_that_fails_midway_makes_no_file_absent)
{
    MockHub *hub = mock_hub_start();
    const Repository *repository = open_model("owner/model", NULL);
    const char *path;
    cr_assert(repository_find(repository, "config.json", &path, &error) && path);
    hub->token = "secret";
    cr_assert_not(repository_find(repository, "1_Pooling/a b.json", &path, &error));
    assert_contains(error.message, "HTTP 401");
}

Test(repository, a_proxy_is_used)
{
    MockHub *hub = mock_hub_start();
    setenv("http_proxy", label_printf("http://127.0.0.1:%d", hub->store.port).text, true);
    cr_assert_null(fetch(NULL, "config.json"));
    cr_assert(hub->store.requests == 1 && hub->front.requests == 0);
}

Test(repository, paths_are_never_asked_for_and_names_stay_inside)
{
    MockHub *hub = mock_hub_start();
    scratch_text("folder/config.json", "{}");
    cr_assert(!chdir(scratch_path("")));
    const char *paths[] = {"./gone", "/gone", "../gone",           "a/b/c", "a b", "~/a", "a/", "",
                           "a/.b",   "a--b",  "folder/config.json"};
    for (int k = 0; k < COUNT_OF(paths); k++) {
        cr_assert_null(open_model(paths[k], NULL), "%s", paths[k]);
        assert_contains(error.message, "name the folder");
    }
    const Repository *sources[] = {open_model("folder", NULL), open_model("owner/model", FIRST_COMMIT)};
    cr_assert_null(sources[0]->revision);
    const char *names[] = {"../folder/config.json", "a/../../b", "/etc/hostname", "..", ""}, *path;
    for (int s = 0; s < COUNT_OF(sources); s++)
        for (int k = 0; k < COUNT_OF(names); k++)
            cr_assert_not(repository_find(sources[s], names[k], &path, &error), "%s", names[k]);
    cr_assert_null(open_model("owner/model", "../../x"));
    cr_assert_eq(hub->front.requests, 0);
}

Test(repository, the_cache_is_where_the_hubs_clients_put_it)
{
    clearenv();
    cr_assert_null(hub_settings(test_arena()).cache);
    const char *steps[][3] = {{"HOME", "/h", "/h/.cache/huggingface/hub"},
                              {"XDG_CACHE_HOME", "/x", "/x/huggingface/hub"},
                              {"HF_HOME", "~/hf", "/h/hf/hub"},
                              {"HF_HUB_CACHE", "/models", "/models"}};
    for (int k = 0; k < COUNT_OF(steps); k++) {
        setenv(steps[k][0], steps[k][1], true);
        cr_assert_str_eq(hub_settings(test_arena()).cache, steps[k][2]);
    }
}

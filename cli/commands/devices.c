/* `dfrun devices`: lists the devices, or with --test compares their kernels with the CPU's. */
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/terminal/console.h"
#include "cli/terminal/table.h"
#include "devices/inventory.h"
#include "run/measure/self_test.h"

static void print_inventory(const Inventory *inventory)
{
    Table table = {.alignments = "lrl"};
    table_add_titles(&table, "device|memory|hardware");
    vec_each (const FoundDevice, device, inventory->devices) {
        table_add(&table, "%s", format_device(device->place).text);
        table_add(&table, "%s", format_bytes(device->memory_bytes).text);
        if (device->cores)
            table_add(&table, "%s (%d core%s, %s)", device->name, device->cores, plural(device->cores),
                      device->instruction_set);
        else
            table_add(&table, "%s", device->name);
    }
    Text text = {0};
    table_finish(&table, &text);
    text_printf(&text, "%s", inventory->absences.count ? "\n" : "");
    vec_each (const Absence, absence, inventory->absences)
        text_printf(&text, "no %s: %s\n", device_kind_name(absence->kind), absence->reason);
    fputs(text_string(&text), stdout);
    text_free(&text);
}

static void print_json_inventory(const Inventory *inventory)
{
    Json *report = json_new_object(), *devices = json_put(report, "devices", json_new_array());
    vec_each (const FoundDevice, device, inventory->devices) {
        Json *entry = json_push(devices, json_new_object());
        json_put(entry, "device", json_new_text(format_device(device->place).text));
        json_put(entry, "name", json_new_text(device->name));
        json_put(entry, "memory_bytes", json_new_int((int64_t)device->memory_bytes));
        if (!device->cores)
            continue;
        json_put(entry, "cores", json_new_int(device->cores));
        json_put(entry, "instruction_set", json_new_text(device->instruction_set));
    }
    Json *missing = json_put(report, "missing", json_new_object());
    vec_each (const Absence, absence, inventory->absences)
        json_put(missing, device_kind_name(absence->kind), json_new_text(absence->reason));
    print_json(report);
    json_free(report);
}

typedef struct {
    Arena *arena;
    const Options *options;
    Json *rows;
    int tried, failed;
    const char *unopened; /* NULL, or the error of the first device that would not open */
} DeviceReport;

static const char *joined(Arena *arena, StringVec names)
{
    const char *text = "";
    vec_each (const char *, name, names)
        text = arena_printf(arena, "%s%s%s", text, *text ? ", " : "", *name);
    return text;
}

/* Rows are printed as they come, since a device may compile for long, or hang. */
static void print_row(const char *test, const char *difference, const char *verdict, const char *remark)
{
    printf("%-20s  %10s  %-*s%s\n", test, difference, *remark ? 9 : 0, verdict, remark);
    fflush(stdout);
}

static const char *remark_on(Arena *arena, const SelfTestResult *found, bool has_failed)
{
    if (has_failed)
        return arena_printf(arena, "at '%s'; it ran %s", found->worst, joined(arena, found->kernels));
    if (!found->kernels.count)
        return "the CPU stood in for everything";
    return found->cpu_fallbacks.count
               ? arena_printf(arena, "the CPU stood in for %s", joined(arena, found->cpu_fallbacks))
               : joined(arena, found->methods);
}

static Json *push_row(DeviceReport *run, const char *device, const char *test, const char *verdict)
{
    Json *row = json_push(run->rows, json_new_object());
    json_put(row, "device", json_new_text(device));
    json_put(row, "test", json_new_text(test));
    json_put(row, "result", json_new_text(verdict));
    return row;
}

static void run_self_test(DeviceReport *run, const SelfTest *test, const char *device)
{
    SelfTestResult found;
    Error error;
    bool has_run = self_test_run(run->arena, test, device, run->options->session.threads, &found, &error);
    double tolerance = test->is_bf16 ? SELF_TEST_BF16_TOLERANCE : SELF_TEST_TOLERANCE;
    bool has_failed = !has_run || found.difference > tolerance;
    const char *verdict = has_failed ? "FAILED" : found.kernels.count ? "ok" : "skipped";
    if (has_failed || found.kernels.count)
        run->tried++;
    if (has_failed)
        run->failed++;
    if (!run->options->wants_json)
        print_row(test->name, has_run ? label_printf("%.1e", found.difference).text : "", verdict,
                  has_run ? remark_on(run->arena, &found, has_failed) : error.message);
    Json *row = push_row(run, device, test->name, verdict);
    if (!has_run) {
        json_put(row, "error", json_new_text(error.message));
        return;
    }
    json_put(row, "difference", json_new_number(found.difference));
    json_put(row, "tolerance", json_new_number(tolerance));
    json_put(row, "at", json_new_text(found.worst));
    json_put(row, "kernels", json_new_texts(found.kernels));
    json_put(row, "methods", json_new_texts(found.methods));
    json_put(row, "on_cpu", json_new_texts(found.cpu_fallbacks));
}

static void test_device(DeviceReport *run, const FoundDevice *device)
{
    Label name = format_device(device->place);
    Error error;
    if (!self_test_can_open(run->arena, device->place, &error)) {
        json_put(push_row(run, name.text, "open", "FAILED"), "error", json_new_text(error.message));
        run->failed++;
        if (!run->unopened)
            run->unopened = arena_string(run->arena, error.message);
        return;
    }
    if (!run->options->wants_json) {
        printf("%s%s, %s\n", json_length(run->rows) ? "\n" : "", name.text, device->name);
        print_row("test", "difference", "result", "how");
    }
    for (int k = 0; k < self_test_count; k++)
        run_self_test(run, &self_tests[k], name.text);
}

/* Leaves only that device in the inventory. Every CPU device is the one processor. */
static bool keep_only(Inventory *inventory, const char *text, Error *error)
{
    DeviceName name;
    if (!device_name_parse(text, (Span){0}, &name, error))
        return false;
    if (name.is_all || name.place.rank != NONE || name.weight != 1)
        return fail(error, STATUS_USAGE, "--test takes one device of this machine, such as cuda:0, not '%s'",
                    text);
    vec_each (FoundDevice, device, inventory->devices) {
        if (device->place.kind != name.place.kind ||
            (device->place.index != name.place.index && !device->cores))
            continue;
        device->place.index = name.place.index;
        inventory->devices.items = device;
        inventory->devices.count = 1;
        return true;
    }
    const char *reason = "there is no such device here; `dfrun devices` lists them";
    vec_each (const Absence, absence, inventory->absences)
        reason = absence->kind == name.place.kind ? absence->reason : reason;
    return fail(error, STATUS_DEVICE, "cannot test %s: %s", format_device(name.place).text, reason);
}

static bool test_devices(Arena *arena, Inventory *inventory, const Options *options, Error *error)
{
    if (options->device && !keep_only(inventory, options->device, error))
        return false;
    if (!options->device && inventory->devices.count == 1)
        return fail(error, STATUS_DEVICE, "there is no accelerator to test; `dfrun devices` says why");
    Json *report = json_new_object();
    DeviceReport run = {arena, options, .rows = json_put(report, "tests", json_new_array())};
    vec_each (const FoundDevice, device, inventory->devices)
        if (options->device || device->place.kind != DEVICE_CPU)
            test_device(&run, device);
    json_put(report, "tolerance", json_new_number(SELF_TEST_TOLERANCE));
    json_put(report, "failed", json_new_int(run.failed));
    if (options->wants_json)
        print_json(report);
    else if (!run.failed)
        printf("\n%d test%s passed\n", run.tried, plural(run.tried));
    json_free(report);
    if (run.unopened)
        return fail(error, STATUS_DEVICE, "%s", run.unopened);
    return !run.failed ||
           fail(error, STATUS_DEVICE,
                "%d of %d tests failed; do not train on a device that fails one, and report this output",
                run.failed, run.tried);
}

bool command_devices(Setup *setup, const Options *options, Error *error)
{
    if (options->device && !options->tests_devices)
        return fail(error, STATUS_USAGE, "`dfrun devices` lists every device; to test %s, add --test",
                    options->device);
    Inventory inventory;
    if (!inventory_take(&setup->arena, &inventory, error))
        return false;
    if (options->tests_devices)
        return test_devices(&setup->arena, &inventory, options, error);
    if (options->wants_json)
        print_json_inventory(&inventory);
    else
        print_inventory(&inventory);
    return true;
}

/* What keeps any model file from exhausting time, memory or the stack. Each error says "limit". */
#pragma once

enum {
    MAX_FILE_BYTES = 16 << 20,
    MAX_NESTING = 64,           /* of YAML, blocks, includes and one expression */
    MAX_YAML_NODES = 1000000,   /* counting an alias as all that it stands for */
    MAX_OPS = 100000,           /* after blocks and `repeat` */
    MAX_NAME_BYTES = 1024,      /* of a key, a pattern or a node's full name */
    MAX_EVALUATION_DEPTH = 256, /* of variables and the expressions in them, together */

    /* Variables and blocks can multiply work without making a single op, so all of it is counted. The
     * unit is about one character read or written. */
    MAX_WORK = 100000000,
    WORK_PER_VALUE = 8,
    WORK_PER_NODE = 100,
};

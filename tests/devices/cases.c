#include "tests/devices/cases.h"

#define CONV(channels, size) "conv2d bias=0 out_channels=" #channels " kernel_size=" #size
#define SAME(channels) CONV(channels, 3) " padding=1"
/* Leaves a tensor whose channels do not fill a vector in a back end's own layout. */
#define PRIVATE "input shape=3,5,6,7; p: " SAME(19) ";"
#define PAIR(shape) "a: input shape=" shape "; b: input shape=" shape ";"
#define LABELLED(shape, labels) "x: input deviation=3 shape=" shape "; t: input shape=" labels ";"

/* clang-format off */
const Case cases[] = {
    /* Linear layers and matmul */
    {.net = "input shape=1,1; linear out_features=1"},
    {.net = "input shape=1,300; linear out_features=70"},
    {.net = "input shape=37,531; linear out_features=83; relu; linear out_features=10 bias=0"},
    {.net = "input shape=128,96; linear out_features=256; relu; linear out_features=32"},
    {.net = "input shape=5,7,33; linear out_features=49 transposed=1; relu; linear out_features=17 transposed=1"},
    {.net = "input shape=801,9; linear out_features=20"},
    {.net = "input shape=261,141; linear out_features=101; relu; linear out_features=131"},
    {.net = "a: input shape=3,13,40; b: input shape=3,40,21; matmul a b"},
    {.net = "a: input shape=2,1,3,7,5; b: input shape=2,4,1,5,66; matmul a b"},
    {.net = "a: input shape=4,1,1; b: input shape=4,1,9; matmul a b"},
    {.net = "a: input shape=3,6,11; w: parameter shape=11,18; matmul a w"},

    /* Convolutions */
    {.net = "input shape=1,1,1,1; conv2d out_channels=1 kernel_size=1"},
    {.net = "input shape=9,1,28,28;" SAME(32)},
    {.net = "input shape=2,3,33,31; conv2d out_channels=64 kernel_size=7 stride=2 padding=3"},
    {.net = "input shape=5,1,12,9; conv2d out_channels=11 kernel_size=3 padding=1"},
    {.net = "input shape=1,4,15,40;" CONV(20, 1)},
    {.net = "input shape=3,2,19,14; conv2d out_channels=7 kernel_size=2,5 stride=3,1 padding=1,4"},
    {.net = "input shape=3,2,9,8; conv2d out_channels=21 kernel_size=2,3 stride=1,2 dilation=2,1 padding=3,0"},
    {.net = "input shape=5,32,14,14;" SAME(64)},
    {.net = "input shape=7,48,7,7; conv2d out_channels=80 kernel_size=3 padding=1"},
    {.net = "input shape=1,32,27,34; conv2d out_channels=32 kernel_size=3"},
    {.net = "input shape=40,32,5,9; conv2d out_channels=32 kernel_size=3 padding=2,0"},
    {.net = "input shape=19,80,8,8; conv2d out_channels=72 kernel_size=3 padding=1"},
    {.net = "input shape=135,272,3,3;" SAME(112)},
    {.net = "input shape=1,144,7,7;" SAME(128)},
    {.net = "input shape=3,40,11,13; conv2d out_channels=35 kernel_size=3 padding=1"},
    {.net = "input shape=2,32,14,15;" SAME(48) " stride=2"},
    {.net = "input shape=3,64,7,7;" CONV(272, 1) ";" CONV(32, 1)},
    {.net = "input shape=2,16,30,30; conv2d out_channels=80 kernel_size=1"},
    {.net = "input shape=1,288,3,3;" CONV(96, 1)},
    {.net = "input shape=2,32,14,9;" CONV(64, 1) " stride=2"},
    {.net = "input shape=2,17,6,6; conv2d out_channels=33 kernel_size=1"},
    {.net = "input shape=2,16,5,5; conv2d out_channels=16 kernel_size=1 padding=1"},
    {.net = "input shape=2,16,9,9; conv2d out_channels=32 kernel_size=5 padding=2"},
    {.net = "input shape=2,16,12,11; conv2d out_channels=16 kernel_size=3 dilation=2,3 padding=2"},
    {.net = "input shape=2,6,8,8; conv2d out_channels=9 kernel_size=3 groups=3 stride=2"},
    {.net = "input shape=2,32,8,8; conv2d out_channels=64 kernel_size=3 groups=2 padding=1"},
    {.net = "input shape=2,32,8,8;" SAME(32) " groups=32; batch_norm; relu;" CONV(24, 1)},
    {.net = "input shape=3,20,7,7; conv2d out_channels=20 kernel_size=3 groups=20 stride=2 padding=1"},
    {.net = "input shape=2,16,4,4; conv2d out_channels=32 kernel_size=4; batch_norm; flatten; linear out_features=3",
     .tolerance = 1e-3},

    /* Transformers */
    {.net = "input shape=5 classes=3; embedding embedding_dim=1"},
    {.net = "input shape=9,70 classes=11; embedding embedding_dim=67 num_embeddings=14"},
    {.net = "input shape=3,5,7; positional_embedding"},
    {.net = "input shape=9,61,70; positional_embedding max_length=90"},
    {.net = "input shape=3,2; layer_norm eps=0.1"},
    {.net = "input shape=7,50,37; layer_norm"},
    {.net = "input shape=2,3,64 mean=100; layer_norm bias=0", .tolerance = 1e-4},
    {.net = "x: input shape=5,30,64; y: layer_norm; add x y"},
    {.net = "x: input shape=4,21 mean=1; y: rms_norm; add y x"},
    {.net = "input shape=3,1,3; attention num_heads=1"},
    {.net = "input shape=2,9,36; attention num_heads=3 causal=1"},
    {.net = "input shape=2,64,192; attention num_heads=2 causal=1"},
    {.net = "input shape=1,203,30 deviation=3; attention num_heads=2 causal=1"},
    {.net = "input shape=1,101,210; attention num_heads=1"},
    {.net = "q: input shape=2,5,12; k: input shape=2,99,12; v: input shape=2,99,12; attention q k v num_heads=4"},
    {.net = "q: input shape=1,70,8; k: input shape=1,37,8; attention q k k num_heads=2 causal=1"},
    {.net = "q: input shape=1,19,8; k: input shape=1,40,8; attention q k k num_heads=1 causal=1"},

    /* Pooling */
    {.net = "input shape=3,19,9,8; max_pool2d kernel_size=2"},
    {.net = "input shape=2,32,23,24; max_pool2d kernel_size=3 stride=2 padding=1"},
    {.net = "input shape=1,3,7,9; max_pool2d kernel_size=2,3 stride=3,1 padding=1,0"},
    {.net = "input shape=2,2,18,19; max_pool2d kernel_size=17 stride=1"},
    {.net = "input shape=2,5,6,6; relu; max_pool2d kernel_size=3 stride=1"},
    {.net = "x: input shape=2,4,6,6; a: max_pool2d kernel_size=2; b: max_pool2d x kernel_size=4 stride=2 padding=1; add a b"},
    {.net = "input shape=3,19,9,8; avg_pool2d kernel_size=3 stride=2 padding=1"},
    {.net = "input shape=2,16,4,4; avg_pool2d kernel_size=4"},
    {.net = "input shape=5,70,11,7; global_avg_pool"},
    {.net = "input shape=2,16,1,1; global_avg_pool"},

    /* Batch norm, alone and with what may be fused to it */
    {.net = "input shape=9,21; batch_norm"},
    {.net = "input shape=9,32; batch_norm; relu"},
    {.net = "input shape=4,5,7; batch_norm momentum=0.3 eps=0.01; relu"},
    {.net = "input shape=1,3,2,3,4; batch_norm"},
    {.net = "input shape=1,5; batch_norm eps=0.1"},
    {.net = "input shape=6,3,40,41 mean=1000; batch_norm"},
    {.net = "input shape=300,18 mean=1000; batch_norm"},
    {.net = "input shape=5,70,12,13; batch_norm; relu"},
    {.net = "input shape=7,16,20,20; batch_norm; relu; max_pool2d kernel_size=2"},
    {.net = "input shape=3,64,11,13; batch_norm; relu; max_pool2d kernel_size=2"},
    {.net = "input shape=3,35,14,15; batch_norm; relu; max_pool2d kernel_size=3 stride=2 padding=1"},
    {.net = "input shape=3,8,6,6; batch_norm; r: relu; a: max_pool2d kernel_size=2; b: avg_pool2d r kernel_size=2; add a b"},
    {.net = PAIR("4,40,12,12") "n: batch_norm a; add b n; relu"},
    {.net = PAIR("4,20,3,3") "m: batch_norm a; n: batch_norm b; add m n; relu; max_pool2d kernel_size=2"},
    {.net = "input shape=4,20,3,3; n: batch_norm; add n n; relu"},
    {.net = "input shape=4,20,5,5; batch_norm; relu; max_pool2d kernel_size=2", .is_frozen = true},
    {.net = PRIVATE "n: batch_norm; add n p; relu", .is_frozen = true},

    /* Elements */
    {.net = "input shape=3,1001 deviation=4; relu"},
    {.net = "input shape=1,1; leaky_relu negative_slope=0.2"},
    {.net = "input shape=9,1001 deviation=8; silu"},
    {.net = "input shape=9,1001 deviation=3; gelu"},
    {.net = "input shape=9,1001 deviation=3; gelu approximate=1"},
    {.net = "input shape=9,1001 deviation=40; sigmoid"},
    {.net = "input shape=9,1001 deviation=5; tanh"},
    {.net = "input shape=50,133 deviation=30; softmax"},
    {.net = "input shape=3,19,5; softmax dim=1"},
    {.net = "input shape=50,133 deviation=30; log_softmax"},
    {.net = "input shape=3,2,5,4; log_softmax dim=2"},
    {.net = "input shape=9,1001; dropout p=0.3", .first_row = 5},
    {.net = "input shape=2,9; dropout p=1"},
    {.net = PRIVATE "leaky_relu; silu; gelu; tanh; identity; scale factor=2; batch_norm"},
    {.net = PRIVATE "sigmoid;" SAME(7)},
    {.net = PRIVATE "scale offset=3; dropout p=0.5;" SAME(7)},
    {.net = PRIVATE "t: tanh; m: mul t p; sub m p; global_avg_pool"},

    /* Arithmetic */
    {.net = PAIR("40,1001") "add a b a; relu"},
    {.net = PAIR("2,7") "m: mul a b; s: sub m a; average s b m"},
    {.net = "a: input shape=5,1,900; b: input shape=5,9,1; w: parameter shape=900; add a b w"},
    {.net = "a: input shape=3,4,1; w: parameter shape=4,19; m: mul w a; s: sub w m; average s a"},
    {.net = "a: input shape=1,4; w: parameter shape=4; mul a w"},
    {.net = PRIVATE "global_avg_pool; g: reshape shape=19,1,1; mul p g"},
    {.net = "input shape=4,37,5,61; mean dim=1,3"},
    {.net = "input shape=4,70,150; sum dim=1 keepdim=1"},
    {.net = "input shape=3,1,1; sum dim=1,2"},

    /* Movement */
    {.net = "a: input shape=3,2,19; b: input shape=3,5,19; w: parameter shape=1,19; concat a w b a"},
    {.net = PRIVATE "concat p p dim=3; slice dim=1 start=2 end=-3"},
    {.net = "input shape=30,40,50; slice dim=2 start=7 end=44"},
    {.net = "input shape=6,33,5,47; transpose dims=1,3"},
    {.net = "input shape=2,3,4,5; transpose dims=1,2; flatten start_dim=2; reshape shape=-1,6"},
    {.net = "input shape=3,5,7 classes=1000; transpose dims=1,2; slice start=1; flatten"},
    {.net = "input shape=1,2 classes=1000; slice start=1"},
    {.net = PRIVATE "flatten; linear out_features=5"},
    {.net = "input shape=5,32,6,6; max_pool2d kernel_size=2; flatten; linear out_features=20"},
    {.net = "input shape=2,9; tanh; stop_gradient"},

    /* Losses and metrics */
    {.net = LABELLED("200,10", "200 classes=10") "cross_entropy x t", .first_row = 4, .valid_rows = 150},
    {.net = LABELLED("5,1000", "5 classes=1000") "cross_entropy x t label_smoothing=0.1 weight=0.5"},
    {.net = LABELLED("6,3,7", "6,7 classes=3")
            "cross_entropy x t dim=1 ignore_index=1 class_weights=0.5,2,3 label_smoothing=0.2", .valid_rows = 4},
    {.net = LABELLED("4,3", "4 classes=1") "cross_entropy x t ignore_index=0"},
    {.net = LABELLED("4,3", "4 classes=3") "cross_entropy x t", .first_row = 8, .valid_rows = 3},
    {.net = LABELLED("300,20", "300 classes=20") "accuracy x t top_k=3 ignore_index=2", .valid_rows = 290},
    {.net = LABELLED("99,4", "99 classes=4") "r: relu x; accuracy r t"},
    {.net = LABELLED("30,1", "30 classes=2") "accuracy x t"},
    {.net = PAIR("20,999") "mse_loss a b weight=3", .valid_rows = 13},
    {.net = LABELLED("7,1", "7") "l1_loss x t"},
    {.net = LABELLED("7,5", "7,5 classes=4") "mse_loss x t"},
    {.net = PAIR("7,33") "bce_with_logits a b", .valid_rows = 2},
    {.net = LABELLED("40", "40 classes=2") "bce_with_logits x t"},

    /* Optimizers */
    {.net = "input shape=3,301; linear out_features=61", .update = "sgd_update"},
    {.net = "input shape=3,301; linear out_features=61",
     .update = "sgd_update momentum=0.8 nesterov=1 weight_decay=0.1 max_norm=20"},
    {.net = "input shape=3,301; linear out_features=61", .update = "adam_update weight_decay=0.1 eps=0.01"},
    {.net = "input shape=2,32,5,5;" SAME(32) ";" SAME(7),
     .update = "adam_update weight_decay=0.1 decoupled=1 beta1=0.7 beta2=0.9 max_norm=20"},

    /* Whole nets */
    {.net = "x: input shape=8,1,12,12; t: input shape=8 classes=10;" SAME(32) " x; batch_norm; relu;"
            "max_pool2d kernel_size=2;" SAME(64) "; batch_norm; relu; max_pool2d kernel_size=2; flatten;"
            "linear out_features=24; relu; dropout p=0.3; y: linear out_features=10; cross_entropy y t"},
    {.net = "input shape=2,16,10,10; batch_norm; x: relu;"
            CONV(32, 1) "; batch_norm; relu;" SAME(32) " stride=2; batch_norm; relu;" CONV(64, 1) "; a: batch_norm;"
            CONV(64, 1) " x stride=2; b: batch_norm; add a b; y: relu;"
            CONV(32, 1) "; batch_norm; relu;" SAME(32) "; batch_norm; relu;" CONV(64, 1) "; c: batch_norm;"
            "add c y; relu; global_avg_pool; linear out_features=5"},
};
/* clang-format on */

const int case_count = COUNT_OF(cases);

/* An accelerator's queues, for the engine and the drivers alike. */
#pragma once

/* Each keeps its own work in order. A device may serve them all with one. */
typedef enum { KERNEL_QUEUE, UPLOAD_QUEUE, DOWNLOAD_QUEUE, COLLECTIVE_QUEUE, DEVICE_QUEUE_COUNT } DeviceQueue;

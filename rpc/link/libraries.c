#include "rpc/link/libraries.h"

#include <mbedtls/version.h>
#include <nng/nng.h>

Label link_libraries(void)
{
    unsigned tls = mbedtls_version_get_number();
    return label_printf("nng %s, Mbed TLS %u.%u.%u", nng_version(), tls >> 24, tls >> 16 & 255,
                        tls >> 8 & 255);
}

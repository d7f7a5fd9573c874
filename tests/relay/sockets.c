#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/relay/relay.h"

static struct sockaddr_in loopback(int port)
{
    return (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
}

/* With SO_REUSEADDR, a listener may bind the port too, as long as this socket does not listen. */
static int bind_any_port(int *port)
{
    int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    cr_assert(!bind(descriptor, (struct sockaddr *)&address, size) &&
              !setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) &&
              !getsockname(descriptor, (struct sockaddr *)&address, &size));
    *port = ntohs(address.sin_port);
    return descriptor;
}

int reserve_port(void)
{
    int port;
    bind_any_port(&port);
    return port;
}

int listen_on_loopback(int *port)
{
    int descriptor = bind_any_port(port);
    cr_assert(!listen(descriptor, 64));
    return descriptor;
}

int connect_to_port(int port)
{
    int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = loopback(port);
    if (!connect(descriptor, (struct sockaddr *)&address, sizeof address))
        return descriptor;
    close(descriptor);
    return NONE;
}

int port_of(const char *address)
{
    return (int)strtol(strrchr(address, ':') + 1, NULL, 10);
}

void await_close(int descriptor)
{
    char bytes[4096];
    do
        cr_assert_eq(poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 60000), 1, "the connection stays open");
    while (read(descriptor, bytes, sizeof bytes) > 0);
    close(descriptor);
}

// The raw route with nothing but a socket, as firmware would call it: cc raw.c -o raw && ./raw
// Elements travel little-endian, so a big-endian host must swap their bytes.
#define _POSIX_C_SOURCE 200809L
#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int fail(const char *reason) {
    fprintf(stderr, "%s\n", reason);
    return 1;
}

static int connect_to(const char *host, const char *port) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    if (getaddrinfo(host, port, &hints, &found) != 0) return -1;
    int fd = -1;
    for (struct addrinfo *each = found; each && fd < 0; each = each->ai_next) {
        fd = socket(each->ai_family, each->ai_socktype, each->ai_protocol);
        if (fd >= 0 && connect(fd, each->ai_addr, each->ai_addrlen) != 0) {
            close(fd);
            fd = -1;
        }
    }
    freeaddrinfo(found);
    return fd;
}

int main(void) {
    const int16_t input[2][3] = {{1, 2, 3}, {4, 5, 600}};
    int16_t output[3][5];
    const char *query = "dtype=int16&shape=2,3&paddings=1,0,1,1&pad_value=-7";

    const char *url = getenv("PADSERVE_URL");
    char host[256] = "127.0.0.1", port[6] = "8000";
    if (url && sscanf(url, "http://%255[^:/]:%5[0-9]", host, port) != 2)
        return fail("PADSERVE_URL must look like http://HOST:PORT");
    int fd = connect_to(host, port);
    if (fd < 0) return fail("the server cannot be reached");

    dprintf(fd, "POST /v1/pad/raw?%s HTTP/1.1\r\nHost: %s:%s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n",
            query, host, port, sizeof input);
    if (write(fd, input, sizeof input) != sizeof input) return fail("the request was cut short");

    FILE *reply = fdopen(fd, "r");
    char line[1024];
    int status;
    if (!reply || fscanf(reply, "HTTP/%*s %d", &status) != 1) return fail("the reply is not HTTP");
    while (fgets(line, sizeof line, reply) && strcmp(line, "\r\n") != 0) continue;  // past the headers
    if (status != 200) return fail(fgets(line, sizeof line, reply) ? line : "the request was refused");
    if (fread(output, sizeof output, 1, reply) != 1) return fail("the reply was cut short");
    fclose(reply);

    for (int row = 0; row < 3; row++)
        for (int column = 0; column < 5; column++) printf("%d%c", output[row][column], column < 4 ? ' ' : '\n');
    return 0;
}

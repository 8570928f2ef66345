/* The floor for a round: moves its bytes through TLS 1.3 with AES-128-GCM on loopback, and does
 * nothing else. Each of SITES processes receives BYTES into memory and sends them back; the server
 * has a thread for each, and throws away what it gets. Prints a line after each round.
 *
 *     bare_tls SITES BYTES ROUNDS
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"

enum { SITES_AT_MOST = 64, PIECE = 256 * 1024 };

static uint64_t bytes;
static uint64_t rounds;
static char *model;
static pthread_barrier_t round_over;

static void require(bool good, const char *what)
{
    if (!good) {
        (void)fprintf(stderr, "bare_tls: cannot %s\n", what);
        _exit(1);
    }
}

static SSL_CTX *make_context(bool server)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    require(context != NULL && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
                SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256"),
            "set up TLS");
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, PIECE);
    if (server) {
        EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
        X509 *certificate = X509_new();
        require(key != NULL && certificate != NULL && X509_set_pubkey(certificate, key) &&
                    X509_gmtime_adj(X509_getm_notBefore(certificate), 0) != NULL &&
                    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600) != NULL &&
                    X509_sign(certificate, key, NULL) &&
                    SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1),
                "make a certificate");
    }
    return context;
}

/* Writes go out in large pieces rather than a record at a time. */
static SSL *wrap(SSL_CTX *context, int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    SSL *ssl = SSL_new(context);
    BIO *buffered = BIO_new(BIO_f_buffer());
    require(ssl != NULL && buffered != NULL && BIO_set_write_buffer_size(buffered, PIECE),
            "set up a connection");
    SSL_set_bio(ssl, BIO_new_socket(fd, 0), BIO_push(buffered, BIO_new_socket(fd, 0)));
    return ssl;
}

static void send_model(SSL *ssl)
{
    size_t sent;
    require(SSL_write_ex(ssl, model, bytes, &sent) && BIO_flush(SSL_get_wbio(ssl)) == 1, "send");
}

static void receive(SSL *ssl, char *into, bool keep)
{
    for (size_t done = 0, got = 0; done < bytes; done += got) {
        size_t wanted = bytes - done < PIECE ? bytes - done : PIECE;
        require(SSL_read_ex(ssl, into + (keep ? done : 0), wanted, &got), "receive");
    }
}

_Noreturn static void site_main(const struct sockaddr_in *address)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    require(fd >= 0 && connect(fd, (const struct sockaddr *)address, sizeof *address) == 0, "dial");
    SSL *ssl = wrap(make_context(false), fd);
    require(SSL_connect(ssl) == 1, "shake hands");
    for (uint64_t round = 0; round < rounds; round++) {
        receive(ssl, model, true);
        send_model(ssl);
    }
    _exit(0);
}

static void *serve_site(void *ssl)
{
    char scratch[PIECE];
    require(SSL_accept(ssl) == 1, "shake hands");
    for (uint64_t round = 0; round < rounds; round++) {
        send_model(ssl);
        receive(ssl, scratch, false);
        pthread_barrier_wait(&round_over);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    uint64_t sites = 0;
    require(argc == 4 && text_to_u64(argv[1], &sites) && sites <= SITES_AT_MOST &&
                text_to_u64(argv[2], &bytes) && text_to_u64(argv[3], &rounds),
            "read SITES BYTES ROUNDS");
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(listener >= 0 && bind(listener, (struct sockaddr *)&address, size) == 0 &&
                listen(listener, SITES_AT_MOST) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &size) == 0,
            "listen");
    model = malloc(bytes);
    require(model != NULL, "allocate the model");
    for (uint64_t site = 0; site < sites; site++) {
        if (fork() == 0) {
            site_main(&address);
        }
    }
    memset(model, 1, bytes);
    SSL_CTX *context = make_context(true);
    pthread_barrier_init(&round_over, NULL, (unsigned)sites + 1);
    for (uint64_t site = 0; site < sites; site++) {
        pthread_t thread;
        struct error err;
        SSL *ssl = wrap(context, accept(listener, NULL, NULL));
        require(thread_start(&thread, serve_site, ssl, &err) == STATUS_OK, "start a thread");
    }
    for (uint64_t round = 0; round < rounds; round++) {
        pthread_barrier_wait(&round_over);
        printf("round %llu/%s\n", (unsigned long long)round + 1, argv[3]);
        (void)fflush(stdout);
    }
    while (wait(NULL) > 0) {
    }
    return 0;
}

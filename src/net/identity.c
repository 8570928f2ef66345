#include "net/identity.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net/crypto.h"

struct key {
    EVP_PKEY *pair;
    uint8_t public_key[KEY_BYTES];
};

/* Takes over `pair`, which is NULL if it could not be made. */
static enum status key_adopt(EVP_PKEY *pair, struct key **out, struct error *err)
{
    struct key *key = malloc(sizeof *key);
    size_t size = KEY_BYTES;
    if (key == NULL || pair == NULL ||
        EVP_PKEY_get_raw_public_key(pair, key->public_key, &size) != 1) {
        EVP_PKEY_free(pair);
        free(key);
        return FAIL_MEMORY(err);
    }
    key->pair = pair;
    *out = key;
    return STATUS_OK;
}

enum status key_from_seed(const uint8_t seed[KEY_BYTES], struct key **out, struct error *err)
{
    return key_adopt(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, KEY_BYTES), out,
                     err);
}

enum status key_seed(const struct key *key, uint8_t out[KEY_BYTES], struct error *err)
{
    size_t size = KEY_BYTES;
    return EVP_PKEY_get_raw_private_key(key->pair, out, &size) == 1 ? STATUS_OK : FAIL_MEMORY(err);
}

enum status key_generate(struct key **out, struct error *err)
{
    uint8_t seed[KEY_BYTES];
    if (!crypto_random(seed, sizeof seed)) {
        return FAIL(err, STATUS_FAILED,
                    "cannot make a key: OpenSSL has no random numbers; check its configuration");
    }
    enum status status = key_from_seed(seed, out, err);
    explicit_bzero(seed, sizeof seed);
    return status;
}

enum status key_from_pem(const char *pem, const char *name, struct key **out, struct error *err)
{
    BIO *source = BIO_new_mem_buf(pem, -1);
    if (source == NULL) {
        return FAIL_MEMORY(err);
    }
    /* Given no password at all, OpenSSL would ask the terminal for one. */
    char password[] = "";
    EVP_PKEY *pair = PEM_read_bio_PrivateKey(source, NULL, NULL, password);
    BIO_free(source);
    ERR_clear_error();
    if (pair == NULL || !EVP_PKEY_is_a(pair, "ED25519")) {
        EVP_PKEY_free(pair);
        return FAIL(err, STATUS_DAMAGED,
                    "%s holds no Ed25519 private key; restore it from a backup", name);
    }
    return key_adopt(pair, out, err);
}

/* Takes over `text`. */
static enum status bio_to_string(BIO *text, bool written, char **out, struct error *err)
{
    char *bytes = NULL;
    long size = written ? BIO_get_mem_data(text, &bytes) : 0;
    *out = size > 0 ? strndup(bytes, (size_t)size) : NULL;
    BIO_free(text);
    return *out != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

enum status key_to_pem(const struct key *key, char **out, struct error *err)
{
    BIO *text = BIO_new(BIO_s_mem());
    bool written =
        text != NULL && PEM_write_bio_PrivateKey(text, key->pair, NULL, NULL, 0, NULL, NULL) == 1;
    return bio_to_string(text, written, out, err);
}

void key_destroy(struct key *key)
{
    if (key != NULL) {
        EVP_PKEY_free(key->pair);
        free(key);
    }
}

const uint8_t *key_public(const struct key *key)
{
    return key->public_key;
}

enum status key_sign(const struct key *key, const void *bytes, size_t size,
                     uint8_t out[SIGNATURE_BYTES], struct error *err)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    size_t out_size = SIGNATURE_BYTES;
    bool done = context != NULL && EVP_DigestSignInit(context, NULL, NULL, NULL, key->pair) == 1 &&
                EVP_DigestSign(context, out, &out_size, bytes, size) == 1;
    EVP_MD_CTX_free(context);
    return done ? STATUS_OK : FAIL_MEMORY(err);
}

enum status key_verify(const uint8_t public_key[KEY_BYTES], const void *bytes, size_t size,
                       const uint8_t signature[SIGNATURE_BYTES], struct error *err)
{
    EVP_PKEY *key = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, public_key, KEY_BYTES);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    enum status status = STATUS_OK;
    if (key == NULL || context == NULL ||
        EVP_DigestVerifyInit(context, NULL, NULL, NULL, key) != 1) {
        status = FAIL_MEMORY(err);
    } else if (EVP_DigestVerify(context, signature, SIGNATURE_BYTES, bytes, size) != 1) {
        status = FAIL(err, STATUS_REFUSED, "the signature is wrong");
    }
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    ERR_clear_error();
    return status;
}

static bool certificate_fill(X509 *certificate, const struct key *key)
{
    X509_NAME *name = X509_get_subject_name(certificate);
    const unsigned char *common_name = (const unsigned char *)"roundel";
    /* RFC 5280 reads the closing date as "never". */
    return X509_set_version(certificate, X509_VERSION_3) == 1 &&
           ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
           ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z") == 1 &&
           ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") == 1 &&
           X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, common_name, -1, -1, 0) == 1 &&
           X509_set_issuer_name(certificate, name) == 1 &&
           X509_set_pubkey(certificate, key->pair) == 1 &&
           X509_sign(certificate, key->pair, NULL) > 0;
}

enum status key_certificate(const struct key *key, char **out, struct error *err)
{
    X509 *certificate = X509_new();
    BIO *text = BIO_new(BIO_s_mem());
    bool written = certificate != NULL && text != NULL && certificate_fill(certificate, key) &&
                   PEM_write_bio_X509(text, certificate) == 1;
    X509_free(certificate);
    return bio_to_string(text, written, out, err);
}

enum status key_pin(const uint8_t public_key[KEY_BYTES], char out[KEY_PIN_SIZE], struct error *err)
{
    /* An Ed25519 SubjectPublicKeyInfo is this fixed prefix and the key (RFC 8410). */
    uint8_t info[12 + KEY_BYTES] = {0x30, 0x2a, 0x30, 0x05, 0x06, 0x03,
                                    0x2b, 0x65, 0x70, 0x03, 0x21, 0x00};
    uint8_t hash[HASH_BYTES];
    unsigned char base64[45];
    memcpy(info + 12, public_key, KEY_BYTES);
    if (!crypto_hash(info, sizeof info, hash)) {
        return FAIL_MEMORY(err);
    }
    EVP_EncodeBlock(base64, hash, sizeof hash);
    (void)snprintf(out, KEY_PIN_SIZE, "sha256//%s", (const char *)base64);
    return STATUS_OK;
}

enum status certificates_extract(const char *pem, char **out, struct error *err)
{
    BIO *source = BIO_new_mem_buf(pem, -1);
    BIO *text = BIO_new(BIO_s_mem());
    bool written = source != NULL && text != NULL;
    char password[] = "";
    size_t count = 0;
    for (; written; count++) {
        X509 *certificate = PEM_read_bio_X509(source, NULL, NULL, password);
        if (certificate == NULL) {
            break;
        }
        written = PEM_write_bio_X509(text, certificate) == 1;
        X509_free(certificate);
    }
    bool read_to_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();
    BIO_free(source);
    if (written && (count == 0 || !read_to_end)) {
        BIO_free(text);
        return FAIL(err, STATUS_INVALID,
                    "the CA file holds %s certificate; give one in PEM form, which starts with "
                    "\"-----BEGIN CERTIFICATE-----\"",
                    read_to_end ? "no" : "a damaged");
    }
    return bio_to_string(text, written, out, err);
}

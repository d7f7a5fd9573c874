/* JPEG, through libjpeg. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* These two need stdio.h before them, and this order. */
#include <jpeglib.h>

#include <jerror.h>

#include "base/text.h"
#include "data/pictures/format.h"

/* A progressive file has about ten scans; thousands would take minutes. */
enum { MOST_SCANS = 200 };

typedef struct {
    struct jpeg_decompress_struct codec;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    bool has_run_out; /* the library has asked for bytes past the file's end, which it does ahead of need */
    PictureHeader *header;
    Error *error;
} Jpeg;

static void abandon(j_common_ptr codec)
{
    Jpeg *jpeg = (Jpeg *)codec;
    char reason[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, reason);
    if (jpeg->has_run_out)
        picture_is_cut(jpeg->header, jpeg->error);
    else
        picture_is_damaged(jpeg->header, reason, jpeg->error);
    longjmp(jpeg->escape, 1);
}

/* After these warnings the library would make up pixels. Others, such as for stray bytes, do no harm. */
static void handle_warning(j_common_ptr codec, int level)
{
    int code = codec->err->msg_code;
    ((Jpeg *)codec)->has_run_out |= code == JWRN_JPEG_EOF;
    if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        abandon(codec);
}

static void limit_scans(j_common_ptr codec)
{
    Jpeg *jpeg = (Jpeg *)codec;
    if (jpeg->codec.input_scan_number <= MOST_SCANS)
        return;
    picture_is_damaged(jpeg->header, label_printf("it is past the limit of %d scans", MOST_SCANS).text,
                       jpeg->error);
    longjmp(jpeg->escape, 1);
}

/* In the coded data that follows the header, these bytes can only be the end marker. */
static bool has_end_marker(const struct jpeg_source_mgr *rest)
{
    const uint8_t *bytes = rest->next_input_byte;
    size_t size = rest->bytes_in_buffer;
    return size >= 2 && (!memcmp(bytes + size - 2, "\xFF\xD9", 2) || memmem(bytes, size, "\xFF\xD9", 2));
}

static void read_header(struct jpeg_decompress_struct *codec, PictureHeader *header)
{
    jpeg_save_markers(codec, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(codec, TRUE);
    header->width = codec->image_width;
    header->height = codec->image_height;
    header->lacks_end_marker = !has_end_marker(codec->src);
    for (jpeg_saved_marker_ptr marker = codec->marker_list; marker; marker = marker->next)
        if (header->orientation == 1 && marker->data_length > 6 && !memcmp(marker->data, "Exif\0", 6))
            header->orientation = exif_orientation(marker->data + 6, marker->data_length - 6);
}

/* A broken download may be filled up with zeros, which would pass for coded data. Two of a final run of equal
 * bytes stay, since whole data may end so. */
static void drop_padding(struct jpeg_source_mgr *rest)
{
    const uint8_t *bytes = rest->next_input_byte;
    size_t size = rest->bytes_in_buffer;
    while (size > 2 && bytes[size - 1] == bytes[size - 2] && bytes[size - 1] == bytes[size - 3])
        size--;
    rest->bytes_in_buffer = size;
}

/* The library warns of a cut within a scan, but not between scans. Arithmetic coding may always leave out its
 * last bytes, so there only the end marker can tell. */
static bool has_every_scan(const struct jpeg_decompress_struct *codec)
{
    for (int component = 0; component < codec->num_components; component++) {
        if (!codec->comp_info[component].quant_table) /* which the component's first scan sets */
            return false;
        for (int k = 0; codec->coef_bits && k < DCTSIZE2; k++)
            if (codec->coef_bits[component][k])
                return false;
    }
    return !codec->arith_code;
}

/* In place. Adobe's programs, which make nearly all such files, store CMYK inverted. */
static void cmyk_to_rgb(uint8_t *bytes, int64_t count)
{
    for (int64_t k = 0; k < count; k++) {
        int light = bytes[4 * k + 3];
        for (int channel = 0; channel < 3; channel++)
            bytes[3 * k + channel] = (uint8_t)((bytes[4 * k + channel] * light + 127) / 255);
    }
}

static bool read_pixels(Jpeg *jpeg, Pixels *pixels)
{
    struct jpeg_decompress_struct *codec = &jpeg->codec;
    bool is_cmyk = codec->jpeg_color_space == JCS_CMYK || codec->jpeg_color_space == JCS_YCCK;
    codec->out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    codec->scale_num = 1;
    codec->scale_denom = pixels->reduction;
    codec->progress = &jpeg->progress;
    jpeg_start_decompress(codec);
    if ((jpeg->header->lacks_end_marker || jpeg->has_run_out) && !has_every_scan(codec))
        return picture_is_cut(jpeg->header, jpeg->error);
    pixels->width = codec->output_width;
    pixels->height = codec->output_height;
    uint8_t *bytes = pixels->rgb = calloc(pixels->width * pixels->height, codec->output_components);
    if (!bytes)
        return picture_lacks_memory(jpeg->error);
    while (codec->output_scanline < codec->output_height) {
        JSAMPROW line = bytes + codec->output_scanline * pixels->width * codec->output_components;
        jpeg_read_scanlines(codec, &line, 1);
    }
    if (is_cmyk)
        cmyk_to_rgb(bytes, pixels->width * pixels->height);
    return true;
}

/* Without its end marker, only decoding tells a whole file from a cut one: into `trial`, if need be. */
static bool read_with_library(Jpeg *jpeg, FileContent file, Pixels *pixels, Pixels *trial)
{
    if (setjmp(jpeg->escape))
        return false;
    jpeg_create_decompress(&jpeg->codec);
    jpeg_mem_src(&jpeg->codec, file.bytes, file.size);
    PictureHeader *header = jpeg->header;
    if (pixels)
        jpeg_read_header(&jpeg->codec, TRUE);
    else
        read_header(&jpeg->codec, header);
    if (header->lacks_end_marker)
        drop_padding(jpeg->codec.src);
    if (pixels)
        return read_pixels(jpeg, pixels);
    return picture_check_size(header, jpeg->error) && (!header->lacks_end_marker || read_pixels(jpeg, trial));
}

bool read_jpeg(FileContent file, PictureHeader *header, Pixels *pixels, Error *error)
{
    Jpeg jpeg = {.progress = {.progress_monitor = limit_scans}, .header = header, .error = error};
    jpeg.codec.err = jpeg_std_error(&jpeg.errors);
    jpeg.errors.error_exit = abandon;
    jpeg.errors.emit_message = handle_warning;
    Pixels trial = {.reduction = 8};
    bool ok = read_with_library(&jpeg, file, pixels, &trial);
    jpeg_destroy_decompress(&jpeg.codec);
    free(trial.rgb);
    return ok;
}

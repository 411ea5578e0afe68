// The native methods of shop.Images.
#include <jni.h>
#include <stdlib.h>

static void *volatile pixels;

JNIEXPORT void JNICALL Java_shop_Images_resize(JNIEnv *env, jclass images, jint bytes) {
    pixels = malloc(bytes);
    if (bytes == 1)
        free(pixels);
}

JNIEXPORT void JNICALL Java_shop_Images_eachRow(JNIEnv *env, jclass images, jint bytes) {
    (*env)->CallStaticVoidMethod(env, images, (*env)->GetStaticMethodID(env, images, "onRow", "(I)V"), bytes);
    // So that the call is no tail call.
    (*env)->ExceptionCheck(env);
}

/* What Python's operators do, and Jinja's ways into an object. */
#pragma once

#include "text/jinja/object.h"

/* + - * / // % ** ~ */
Object objects_combine(Runtime *runtime, String sign, Object a, Object b);
/* == != < <= > >= in, and "not in" */
bool objects_relate(Runtime *runtime, String sign, Object a, Object b);

/* object.name prefers a method, and object[key] an item. What is not there is undefined. */
Object object_attribute(Runtime *runtime, Object object, String name);
Object object_subscript(Runtime *runtime, Object object, Object key);
/* `bounds` are start, stop and step; each may be absent or none. */
Object object_slice(Runtime *runtime, Object object, const Object bounds[3]);
